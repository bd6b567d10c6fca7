package snapshotfile

import (
	"context"
	"crypto/hmac"
	"crypto/sha256"
	"encoding/binary"
	"fmt"
	"slices"
	"strings"

	awsv1 "github.com/aws/karpenter-provider-aws/pkg/apis/v1"
	"github.com/samber/lo"
	"golang.org/x/crypto/argon2"
	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/util/sets"
	"sigs.k8s.io/controller-runtime/pkg/client"
	karpv1 "sigs.k8s.io/karpenter/pkg/apis/v1"

	"github.com/plumbline/plumbline/internal/apis"
	"github.com/plumbline/plumbline/internal/cluster/snapshot"
	nodecause "github.com/plumbline/plumbline/internal/diagnose/node"
	podcause "github.com/plumbline/plumbline/internal/diagnose/pod"
	"github.com/plumbline/plumbline/internal/nodetemplate"
	"github.com/plumbline/plumbline/internal/plugin/plan"
)

// A snapshot has a stand-in for each class's user data: a few comment lines, on which every command comes to the same
// answer as on the real text. So no command needs to know that it has one.

const (
	withheld     = "withheld"
	digestPrefix = "# Withheld. Argon2id: "
)

// digestLine is the first line of a stand-in. Its words are the same if those of the user data are, and its closing
// spaces and tabs if all of it is. So plan can still say that two differ only in whitespace.
func digestLine(userData string, salt []byte) string {
	// RFC 9106's setting for little memory. Each guess at a secret costs 64 MiB, for about a fifth of a second.
	key := argon2.IDKey([]byte(strings.Join(strings.Fields(userData), " ")), salt, 3, 64<<10, 4, 32)
	exact := hmac.New(sha256.New, key[8:])
	exact.Write([]byte(userData))
	blanks := strings.NewReplacer("0", " ", "1", "\t").Replace(fmt.Sprintf("%032b", binary.BigEndian.Uint32(exact.Sum(nil))))
	return fmt.Sprintf("%s%x%s", digestPrefix, key[:8], blanks)
}

// classRedactor also replaces Karpenter's hashes of classes, which are quick to compute and so would confirm a guess.
type classRedactor struct {
	fleet  snapshot.Fleet
	claims map[string]*karpv1.NodeClaim
	// standIns are the classes with their new user data and hash, by name.
	standIns map[string]*awsv1.EC2NodeClass
}

func newClassRedactor(fleet snapshot.Fleet, claims []*karpv1.NodeClaim, salt []byte) *classRedactor {
	r := &classRedactor{fleet: fleet, claims: lo.KeyBy(claims, (*karpv1.NodeClaim).GetName), standIns: map[string]*awsv1.EC2NodeClass{}}
	digests, words := map[string]string{}, wordsLookedFor(fleet)
	for _, class := range fleet.Classes {
		standIn := class.DeepCopy()
		if userData := lo.FromPtr(class.Spec.UserData); userData != "" {
			if digests[userData] == "" {
				digests[userData] = digestLine(userData, salt)
			}
			mentioned := lo.Filter(words, func(word string, _ int) bool { return strings.Contains(userData, word) })
			mentioned = append(mentioned, podcause.SlicingWords(userData)...)
			standIn.Spec.UserData = new(withEffectsOf(class, fleet.PoolsOf(class), digests[userData], "# "+strings.Join(mentioned, " ")))
		}
		if lo.HasKey(class.Annotations, awsv1.AnnotationEC2NodeClassHash) {
			standIn.Annotations[awsv1.AnnotationEC2NodeClassHash] = standIn.Hash(nil)
		}
		r.standIns[class.Name] = standIn
	}
	return r
}

// wordsLookedFor are those by which an explanation traces a node's taint, label or size to the user data.
func wordsLookedFor(fleet snapshot.Fleet) []string {
	words := sets.New(apis.LabelsStandIn, apis.TaintsStandIn, apis.ZoneIDStandIn).Insert(podcause.SettingsOfSize()...)
	taintKey := func(taint corev1.Taint, _ int) string { return taint.Key }
	for _, node := range fleet.Nodes {
		words.Insert(lo.Keys(node.Labels)...).Insert(lo.Map(node.Spec.Taints, taintKey)...)
	}
	for _, pool := range fleet.Pools {
		template := pool.Spec.Template
		words.Insert(lo.Keys(template.Labels)...).Insert(lo.Map(slices.Concat(template.Spec.Taints, template.Spec.StartupTaints), taintKey)...)
	}
	return sets.List(words)
}

// withEffectsOf adds to the two comments what makes Karpenter fail on the class's user data, or leave taints out.
func withEffectsOf(class *awsv1.EC2NodeClass, pools []*karpv1.NodePool, digest, mentions string) string {
	comments := digest + "\n" + mentions + "\n"
	if line, folded, faulty := podcause.UserDataFault(class); faulty {
		joined := lo.Ternary(folded, "[withheld] withheld =\n", "")
		switch {
		case class.AMIFamily() != awsv1.AMIFamilyBottlerocket:
			return "MIME-Version: 1.0\n\n" + comments + joined
		case line == 0:
			return "settings = 0\n" + comments
		}
		return strings.Repeat("\n", line-1) + "=\n" + comments + joined
	}
	registered, anySuppressed := []string{withheld + ":NoSchedule"}, false
	for _, pool := range pools {
		suppressed, _ := nodetemplate.SuppressedTaints(class, pool)
		anySuppressed = anySuppressed || len(suppressed) > 0
		for _, taint := range lo.Without(slices.Concat(pool.Spec.Template.Spec.Taints, pool.Spec.Template.Spec.StartupTaints), suppressed...) {
			registered = append(registered, taint.ToString())
		}
	}
	if anySuppressed {
		return fmt.Sprintf("%sapiVersion: node.eks.aws/v1alpha1\nkind: NodeConfig\nspec: {kubelet: {flags: [%q]}}\n", comments, "--register-with-taints="+strings.Join(lo.Uniq(registered), ","))
	}
	return comments
}

func (r *classRedactor) redactClass(kind string, class object) {
	if kind != "EC2NodeClass" {
		return
	}
	// There is none for a class that Karpenter cannot decode.
	standIn := lo.FromPtr(r.standIns[fmt.Sprint(at(class, "metadata")["name"])])
	if spec := at(class, "spec"); spec["userData"] != nil && spec["userData"] != "" {
		spec["userData"] = lo.FromPtrOr(standIn.Spec.UserData, "# "+withheld)
	}
	if annotations := at(class, "metadata", "annotations"); lo.HasKey(annotations, awsv1.AnnotationEC2NodeClassHash) {
		annotations[awsv1.AnnotationEC2NodeClassHash] = standIn.Annotations[awsv1.AnnotationEC2NodeClassHash]
	}
}

func (r *classRedactor) redactClaim(kept object) {
	annotations := at(kept, "metadata", "annotations")
	delete(annotations, apis.ClassRecordAnnotation)
	if !lo.HasKey(annotations, awsv1.AnnotationEC2NodeClassHash) {
		return
	}
	annotations[awsv1.AnnotationEC2NodeClassHash] = apis.WithheldHash
	claim := r.claims[fmt.Sprint(at(kept, "metadata")["name"])]
	if claim == nil {
		return
	}
	if class := r.fleet.ClassOfClaim(claim); class != nil {
		for key, value := range nodecause.Rehashed(claim, class, r.standIns[class.Name]) {
			annotations[key] = value
		}
	}
}

// Align makes a change comparable with the snapshot. It takes from workloads what the snapshot has taken from the
// cluster's, and puts a class's stand-in for user data that has the same digest.
func (f *File) Align(ctx context.Context, view *snapshot.Snapshot, change *plan.Change) {
	f.alignWorkloads(ctx, view, change)
	digests := map[string]string{}
	for _, manifest := range change.Manifests {
		var class awsv1.EC2NodeClass
		userData, _ := at(manifest.Content, "spec")["userData"].(string)
		name, _ := at(manifest.Content, "metadata")["name"].(string)
		if userData == "" || manifest.Content["kind"] != "EC2NodeClass" || view.Get(ctx, client.ObjectKey{Name: name}, &class) != nil {
			continue
		}
		if digests[userData] == "" {
			digests[userData] = digestLine(userData, f.Salt)
		}
		words := strings.TrimRight(digests[userData], " \t")
		if before, after, same := strings.Cut(lo.FromPtr(class.Spec.UserData), words); same {
			at(manifest.Content, "spec")["userData"] = before + digests[userData] + strings.TrimLeft(after, " \t")
		}
	}
}
