package node

import (
	"crypto/sha256"
	"encoding/hex"
	"maps"
	"reflect"
	"slices"
	"strings"

	awsv1 "github.com/aws/karpenter-provider-aws/pkg/apis/v1"
	"github.com/samber/lo"
	"k8s.io/apimachinery/pkg/util/sets"
	karpv1 "sigs.k8s.io/karpenter/pkg/apis/v1"

	"github.com/plumbline/plumbline/internal/apis"
	"github.com/plumbline/plumbline/internal/diagnose/drift"
	"github.com/plumbline/plumbline/internal/upstream"
)

const (
	digestBytes = 4
	// User data may hold a secret. With 16 bits, a guess at one cannot be confirmed.
	userDataDigestBytes = 2
)

// RecordOf returns the record for claims that have the class's present hash.
func RecordOf(class *awsv1.EC2NodeClass, hash string) apis.ClassRecord {
	return apis.ClassRecord{Version: apis.ClassRecordVersion, Hash: hash, Fields: digests(class)}
}

// digests takes Karpenter's own hash of a class that has one field and no other. So it ignores what Karpenter does,
// such as the order of a list, and needs no change when upstream adds a field. A controller of one line writes
// the record and the plugin of another may read it, so what the lines hash differently is kept out.
func digests(class *awsv1.EC2NodeClass) map[string]string {
	blank := func() *awsv1.EC2NodeClass {
		return &awsv1.EC2NodeClass{Spec: awsv1.EC2NodeClassSpec{AMIFamily: new("")}}
	}
	// The family counts whether it is written out or comes from an alias.
	spec := class.Spec
	spec.AMIFamily = new(class.AMIFamily())
	result, unset := map[string]string{}, blank()
	for field, value := range reflect.ValueOf(spec).Fields() {
		alone, name := blank(), jsonName(field)
		reflect.ValueOf(&alone.Spec).Elem().FieldByIndex(field.Index).Set(value)
		// With no hash to start from, this is the difference between the two, or "".
		hash := drift.ClassHashAfter(unset, alone)
		if name == "kubelet" {
			hash = upstream.KubeletGist(alone)
		}
		if hash != "" {
			sum := sha256.Sum256([]byte(hash))
			result[name] = hex.EncodeToString(sum[:lo.Ternary(name == "userData", userDataDigestBytes, digestBytes)])
		}
	}
	return result
}

func jsonName(field reflect.StructField) string {
	name, _, _ := strings.Cut(field.Tag.Get("json"), ",")
	return name
}

// evidence is how the changed fields of a class are known.
type evidence int

const (
	noEvidence evidence = iota
	// recorded fields are exact, and complete.
	recorded
	// added is one field or tag without which the class has the claim's hash again.
	added
	// written fields belong to writers that have written since the launch. The change is among them, or is a removal.
	written
)

// changedClassFields returns paths such as "spec.tags".
func changedClassFields(class *awsv1.EC2NodeClass, claim *karpv1.NodeClaim) ([]string, evidence) {
	hash, now := claim.Annotations[awsv1.AnnotationEC2NodeClassHash], digests(class)
	paths := func(names []string) []string {
		return lo.Map(names, func(name string, _ int) string { return "spec." + name })
	}
	if record, ok := apis.ClassRecordOf(claim); ok && record.Hash == hash {
		changed := lo.Filter(sets.List(sets.KeySet(now).Union(sets.KeySet(record.Fields))), func(name string, _ int) bool { return now[name] != record.Fields[name] })
		// If none has changed, the cause may be the same kubelet settings, written otherwise.
		if len(changed) > 0 || class.Spec.Kubelet == nil || !slices.Contains(writtenSince(class, claim), "kubelet") {
			return paths(changed), recorded
		}
	}
	if name, found := addedField(class, hash); found {
		return paths([]string{name}), added
	}
	if names := lo.Intersect(writtenSince(class, claim), lo.Keys(now)); len(names) > 0 {
		return paths(slices.Sorted(slices.Values(names))), written
	}
	return nil, noEvidence
}

func addedField(class *awsv1.EC2NodeClass, hash string) (string, bool) {
	explains := func(remove func(*awsv1.EC2NodeClassSpec)) bool {
		past := class.DeepCopy()
		remove(&past.Spec)
		return drift.ClassHashAfter(class, past) == hash
	}
	for _, key := range slices.Sorted(maps.Keys(class.Spec.Tags)) {
		if explains(func(spec *awsv1.EC2NodeClassSpec) { delete(spec.Tags, key) }) {
			return "tags." + key, true
		}
	}
	for field := range reflect.TypeFor[awsv1.EC2NodeClassSpec]().Fields() {
		if explains(func(spec *awsv1.EC2NodeClassSpec) { reflect.ValueOf(spec).Elem().FieldByIndex(field.Index).SetZero() }) {
			return jsonName(field), true
		}
	}
	return "", false
}

func writtenSince(class *awsv1.EC2NodeClass, claim *karpv1.NodeClaim) []string {
	names := sets.New[string]()
	for _, entry := range class.ManagedFields {
		for field := range reflect.TypeFor[awsv1.EC2NodeClassSpec]().Fields() {
			if !entry.Time.Before(&claim.CreationTimestamp) && apis.Owns(entry, "spec", jsonName(field)) {
				names.Insert(jsonName(field))
			}
		}
	}
	return sets.List(names)
}

// Rehashed returns the hash and the record that a claim would have, had its class always had standIn's user data.
// The difference between two hashes is that of the fields that differ. So it is kept only where user data is not among them.
func Rehashed(claim *karpv1.NodeClaim, class, standIn *awsv1.EC2NodeClass) (annotations map[string]string) {
	key, userData := awsv1.AnnotationEC2NodeClassHash, "userData"
	own, hash := claim.Annotations[key], apis.WithheldHash
	record, recorded := apis.ClassRecordOf(claim)
	recorded = recorded && record.Hash == own
	sameUserData := recorded && record.Fields[userData] == digests(class)[userData]
	if own == class.Annotations[key] {
		hash = standIn.Annotations[key]
	} else if field, added := addedField(class, own); field == userData {
		past := standIn.DeepCopy()
		past.Spec.UserData = nil
		hash = drift.ClassHashAfter(standIn, past)
	} else if added || sameUserData {
		hash = drift.JoinHashes(own, class.Annotations[key], standIn.Annotations[key])
	}
	annotations = map[string]string{key: hash}
	if recorded {
		if record.Hash = hash; record.Fields[userData] != "" {
			record.Fields[userData] = lo.Ternary(sameUserData, digests(standIn)[userData], apis.WithheldHash)
		}
		annotations[apis.ClassRecordAnnotation] = record.String()
	}
	return annotations
}
