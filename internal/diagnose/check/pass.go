package check

import (
	"context"

	awsv1 "github.com/aws/karpenter-provider-aws/pkg/apis/v1"
	"github.com/awslabs/operatorpkg/status"
	"github.com/samber/lo"
	storagev1 "k8s.io/api/storage/v1"
	karpv1 "sigs.k8s.io/karpenter/pkg/apis/v1"
	"sigs.k8s.io/karpenter/pkg/cloudprovider"

	"github.com/plumbline/plumbline/internal/apis"
	"github.com/plumbline/plumbline/internal/nodetemplate"
	"github.com/plumbline/plumbline/internal/zones"
)

const (
	nodePoolKind  = "NodePool"
	nodeClassKind = "EC2NodeClass"
)

// Facts are what the caller knows of a pool's surroundings. Any of them may be left out.
type Facts struct {
	// Class is the pool's EC2NodeClass. Zones are checked if its status is current.
	Class *awsv1.EC2NodeClass
	// ClassMissing says that the caller can see every class, and the pool's is not among them.
	ClassMissing bool
	// ClassNames are those of the classes that the caller can see. They let a misspelled reference be corrected.
	ClassNames []string
	// ClassesExpected says that the caller was given classes, and could read all of their names. No pool names UnusedClasses.
	ClassesExpected bool
	UnusedClasses   []string
	// InstanceTypes are those that suit the class. Only their requirements are read, so that a passing shortage of
	// capacity is never taken for a mistake.
	InstanceTypes []*cloudprovider.InstanceType
	// AllInstanceTypes include those that do not suit the class. They tell a value that no type has from one that the
	// class rules out.
	AllInstanceTypes []*cloudprovider.InstanceType
	// Recorded says that InstanceTypes come from a recording, which newer types are missing from.
	Recorded bool
	// IgnoreMinValues says that Karpenter runs with the BestEffort policy for minValues.
	IgnoreMinValues bool
}

// poolPass is what the rules get for one NodePool.
type poolPass struct {
	pool  *karpv1.NodePool
	facts Facts
	// constraints are the requirements and labels that Karpenter accepts, and rejected has a finding for each other.
	constraints []constraint
	rejected    []Finding
	// checkNames is passed in because a rule cannot refer to the table that lists it.
	checkNames []string

	// A rule leaves these for later ones, so that one mistake is reported once, in the words that help most.
	// zonesVerified says that the class's subnets are known, and zoneRule found nothing wrong.
	zonesVerified bool
	// satisfiable says that instanceTypeRule found nothing wrong. launchable are the types left, if any are known.
	satisfiable bool
	launchable  []*cloudprovider.InstanceType
	// imageless are the types that the pool allows and its class has no image for.
	imageless []*cloudprovider.InstanceType
	// newer are the types that the catalogue lacks, and newerLaunchable those of them that the pool may launch.
	newer, newerLaunchable []*cloudprovider.InstanceType
}

// NodePool checks a NodePool. It leaves alone those of another provider, such as EKS Auto Mode.
func NodePool(ctx context.Context, pool *karpv1.NodePool, facts Facts) []Finding {
	if apis.OtherProvider(pool) != "" {
		return nil
	}
	p := &poolPass{pool: pool, facts: facts, checkNames: Names()}
	p.constraints, p.rejected = validConstraints(ctx, pool)
	return run(p, func(r rule) finder[*poolPass] { return r.pool })
}

// classPass is what the rules get for one EC2NodeClass.
type classPass struct {
	class      *awsv1.EC2NodeClass
	pools      []*karpv1.NodePool
	probe      Probe
	checkNames []string
	// family is the one for which Karpenter writes the user data, or "" if it is not known.
	family, userData string
}

// NodeClass checks an EC2NodeClass that has passed its CRD's validation. pools are the NodePools known to use it.
// probe may be nil.
func NodeClass(class *awsv1.EC2NodeClass, pools []*karpv1.NodePool, probe Probe) []Finding {
	p := &classPass{class: class, pools: pools, probe: probe, checkNames: Names(), family: familyOf(class), userData: lo.FromPtr(class.Spec.UserData)}
	return run(p, func(r rule) finder[*classPass] { return r.class })
}

// Node checks a node against its pool.
func Node(subject nodetemplate.Subject) []Finding {
	return run(subject, func(r rule) finder[nodetemplate.Subject] { return r.node })
}

type storagePass struct {
	class *storagev1.StorageClass
	zones zones.Map
}

// StorageClass checks one class. known may be empty, and then a fix cannot give the names of the zones.
func StorageClass(class *storagev1.StorageClass, known zones.Map) []Finding {
	return run(storagePass{class, known}, func(r rule) finder[storagePass] { return r.storageClass })
}

// currentCondition returns nil if the condition is Unknown, or was decided for an earlier spec.
func currentCondition(class *awsv1.EC2NodeClass, conditionType string) *status.Condition {
	condition := class.StatusConditions(status.WithObservedOnly()).Get(conditionType)
	if condition.IsUnknown() || condition.ObservedGeneration != class.Generation {
		return nil
	}
	return condition
}
