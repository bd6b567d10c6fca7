package monitoring_test

import (
	"context"
	"fmt"
	"net/http"
	"strings"

	"github.com/aws/aws-sdk-go-v2/service/ec2"
	awsv1 "github.com/aws/karpenter-provider-aws/pkg/apis/v1"
	. "github.com/onsi/gomega"
	"github.com/samber/lo"
	appsv1 "k8s.io/api/apps/v1"
	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/api/resource"
	"sigs.k8s.io/controller-runtime/pkg/client"
	karpv1 "sigs.k8s.io/karpenter/pkg/apis/v1"

	. "github.com/plumbline/plumbline/test/environment"
	"github.com/plumbline/plumbline/test/environment/awssim"
	. "github.com/plumbline/plumbline/test/environment/suite"
)

// Each kind of trouble has a pool and a class of its own, named after it.
func poolFor(name string) *karpv1.NodePool {
	pool := NodePool(name, name, In(corev1.LabelInstanceTypeStable, "m5.large"))
	pool.Spec.Template.Labels = map[string]string{"team": "a"}
	pool.Spec.Limits = karpv1.Limits{corev1.ResourceCPU: resource.MustParse("4")}
	return pool
}

func podFor(name string, options ...PodOption) *appsv1.Deployment {
	return Pods(name, 1, append(options, OnPool(name))...)
}

func protected(pod *corev1.PodTemplateSpec) {
	pod.Annotations = map[string]string{karpv1.DoNotDisruptAnnotationKey: "true"}
}

func classWithTaints(name, taints string) *awsv1.EC2NodeClass {
	class := NodeClass(name)
	class.Spec.UserData = new(fmt.Sprintf(`{apiVersion: node.eks.aws/v1alpha1, kind: NodeConfig, spec: {kubelet: {flags: ["--register-with-taints=%s"]}}}`, taints))
	return class
}

// causeTrouble brings about all that the alerts and the dashboard are for, and leaves it standing.
func causeTrouble(ctx context.Context) {
	// EC2 refuses zonal launch templates, so launches fall back.
	AWS().Inject(func(call awssim.Call) *awssim.Error {
		if input, ok := call.Input.(*ec2.CreateLaunchTemplateInput); ok && strings.Contains(*input.LaunchTemplateName, "/zone-id/") {
			return &awssim.Error{Code: "UnauthorizedOperation", Status: http.StatusForbidden}
		}
		return nil
	})

	// This user data has no place for the AZ ID.
	custom := NodeClass("custom")
	custom.Spec.AMIFamily = new(awsv1.AMIFamilyCustom)
	custom.Spec.UserData = new("#!/bin/bash\n/etc/eks/bootstrap.sh sandbox --kubelet-extra-args '--register-with-taints=karpenter.sh/unregistered:NoExecute'")

	// This is too large for the pool's taints to be merged into it.
	large := classWithTaints("large", strings.Join(lo.Times(70, func(i int) string {
		return fmt.Sprintf("%s%d=%[1]s:PreferNoSchedule", strings.Repeat("k", 55), i)
	}), ","))

	misspelt := NodeClass("misspelt")
	misspelt.Spec.SubnetSelectorTerms = []awsv1.SubnetSelectorTerm{{ID: "subnet-0a"}, {ID: " subnet-0b"}}

	editing := poolFor("editing")
	editing.Annotations = map[string]string{"plumbline/template-sync": "InPlace"}

	// A record that cannot be read halts a roll.
	halted := poolFor("halted")
	halted.Annotations = map[string]string{"plumbline/rollout": "Careful", "plumbline/rollout-record": "x"}

	workloads := []*appsv1.Deployment{
		podFor("custom"), podFor("large"), podFor("editing"), podFor("diverged"), podFor("drifted", protected), podFor("draining", protected),
		podFor("halted"),
	}
	objects := []client.Object{custom, large, misspelt, editing, halted, classWithTaints("looping", "undeclared=true:NoSchedule"), podFor("looping")}
	for _, name := range []string{"editing", "diverged", "drifted", "draining", "halted"} {
		objects = append(objects, NodeClass(name))
	}
	for _, name := range []string{"custom", "large", "looping", "diverged", "drifted", "draining"} {
		objects = append(objects, poolFor(name))
	}
	CreateReady(append(objects, lo.Map(workloads, func(workload *appsv1.Deployment, _ int) client.Object { return workload })...)...)
	nodes := lo.SliceToMap(workloads, func(workload *appsv1.Deployment) (string, *corev1.Node) { return workload.Name, &Bound(workload)[0] })

	Edit(nodes["diverged"], func(node *corev1.Node) { delete(node.Labels, "team") })
	for _, name := range []string{"drifted", "halted"} {
		Edit(NodeClass(name), func(class *awsv1.EC2NodeClass) { class.Spec.Tags = map[string]string{"owner": "b"} })
	}
	Expect(Cluster.Client.Delete(ctx, &Claims("draining")[0])).To(Succeed())

	// The API server refuses the new label on the node, so the edit stays unfinished.
	RefuseUpdates("refuse-edit", "object.metadata.?labels.team.orValue('') != 'b'", "nodes")
	Eventually(func() error {
		probe := Get(nodes["editing"])
		probe.Labels["team"] = "b"
		return Cluster.Client.Update(ctx, probe, client.DryRunAll)
	}).Should(MatchError(ContainSubstring("refuse-edit")))
	Edit(editing, func(pool *karpv1.NodePool) { pool.Spec.Template.Labels["team"] = "b" })
}
