package rollout

import (
	"cmp"
	"context"
	"crypto/sha256"
	"encoding/hex"
	"encoding/json"
	"fmt"
	"slices"
	"time"

	awsv1 "github.com/aws/karpenter-provider-aws/pkg/apis/v1"
	"github.com/samber/lo"
	appsv1 "k8s.io/api/apps/v1"
	corev1 "k8s.io/api/core/v1"
	"sigs.k8s.io/controller-runtime/pkg/client"
	karpv1 "sigs.k8s.io/karpenter/pkg/apis/v1"

	"github.com/plumbline/plumbline/internal/diagnose/rollout"
)

// ownerIndex finds pods by their controller. It is added when the first pool rolls, so other clusters do not pay for it.
const ownerIndex = "plumbline.owner"

// reads keeps the first error of the reads that a decision makes as it goes. Such a decision is thrown away.
type reads struct{ err error }

func (r *reads) note(err error) { r.err = cmp.Or(r.err, err) }

func (r *Rolls) read(ctx context.Context, pool *karpv1.NodePool, failed *reads) (rollout.Facts, error) {
	claims, err := claimsOf(ctx, r.Client, pool.Name)
	if err != nil {
		return rollout.Facts{}, err
	}
	revision, err := r.revision(ctx, pool)
	if err != nil {
		return rollout.Facts{}, err
	}
	pods := func(namespace string, by client.MatchingFields) []*corev1.Pod {
		var list corev1.PodList
		failed.note(r.Client.List(ctx, &list, client.InNamespace(namespace), by, client.UnsafeDisableDeepCopy))
		return lo.ToSlicePtr(list.Items)
	}
	notReady, since := rollout.NotReady(pool)
	return rollout.Facts{
		Now: r.Clock.Now().UTC().Truncate(time.Second), Revision: revision, NotReady: notReady, NotReadySince: since, Claims: claims,
		Queued: func(claim *karpv1.NodeClaim) bool { return r.Queue.HasAny(claim.Status.ProviderID) },
		PodsOn: func(node string) []*corev1.Pod { return pods("", client.MatchingFields{"spec.nodeName": node}) },
		PodsOf: func(owner rollout.Owner) []*corev1.Pod {
			failed.note(r.indexOwners(ctx))
			return pods(owner.Namespace, client.MatchingFields{ownerIndex: owner.String()})
		},
		Replicas: func(owner rollout.Owner) (int, bool) {
			wanted, known, err := r.replicas(ctx, owner)
			failed.note(err)
			return wanted, known
		},
	}, nil
}

// claimsOf returns the cache's own objects, by name.
func claimsOf(ctx context.Context, kube client.Reader, pool string) ([]*karpv1.NodeClaim, error) {
	var list karpv1.NodeClaimList
	if err := kube.List(ctx, &list, client.MatchingLabels{karpv1.NodePoolLabelKey: pool}, client.UnsafeDisableDeepCopy); err != nil {
		return nil, fmt.Errorf("listing the NodeClaims of %s: %w", pool, err)
	}
	claims := lo.ToSlicePtr(list.Items)
	slices.SortFunc(claims, func(a, b *karpv1.NodeClaim) int { return cmp.Compare(a.Name, b.Name) })
	return claims, nil
}

// revision digests what new nodes are made from. A budget, a limit or a number of replicas is no part of that, so
// their edit resumes no halted roll. Nor does a class that cannot be resolved: the revision is then the last one.
func (r *Rolls) revision(ctx context.Context, pool *karpv1.NodePool) (string, error) {
	var class awsv1.EC2NodeClass
	if err := r.Client.Get(ctx, client.ObjectKey{Name: pool.Spec.Template.Spec.NodeClassRef.Name}, &class, client.UnsafeDisableDeepCopy); client.IgnoreNotFound(err) != nil {
		return "", fmt.Errorf("reading the EC2NodeClass of %s: %w", pool.Name, err)
	}
	if len(class.Status.AMIs) == 0 || len(class.Status.SecurityGroups) == 0 {
		return lo.FromPtr(rollout.RecordOf(pool)).Revision, nil
	}
	resolved := lo.Map(class.Status.AMIs, func(image awsv1.AMI, _ int) string { return image.ID })
	for _, group := range class.Status.SecurityGroups {
		resolved = append(resolved, group.ID)
	}
	slices.Sort(resolved)
	encoded, err := json.Marshal([]any{pool.UID, pool.Spec.Template, class.UID, class.Generation, resolved})
	digest := sha256.Sum256(encoded)
	return hex.EncodeToString(digest[:8]), err
}

func (r *Rolls) indexOwners(ctx context.Context) error {
	r.indexing.Lock()
	defer r.indexing.Unlock()
	if r.indexed {
		return nil
	}
	if err := r.Indexer.IndexField(ctx, &corev1.Pod{}, ownerIndex, ownerKeys); err != nil {
		return fmt.Errorf("indexing pods by their owner: %w", err)
	}
	r.indexed = true
	return nil
}

func ownerKeys(pod client.Object) []string {
	if owner, owned := rollout.OwnerOf(pod.(*corev1.Pod)); owned {
		return []string{owner.String()}
	}
	return nil
}

// replicas asks the API server, since a cache would have to hold every ReplicaSet. It lists, which every line's role allows.
func (r *Rolls) replicas(ctx context.Context, owner rollout.Owner) (wanted int, known bool, err error) {
	named := []client.ListOption{client.InNamespace(owner.Namespace), client.MatchingFields{"metadata.name": owner.Name}}
	switch owner.Kind {
	case "ReplicaSet":
		var list appsv1.ReplicaSetList
		err = r.Live.List(ctx, &list, named...)
		return lo.SumBy(list.Items, func(set appsv1.ReplicaSet) int { return wants(&set, set.Spec.Replicas) }), true, err
	case "StatefulSet":
		var list appsv1.StatefulSetList
		err = r.Live.List(ctx, &list, named...)
		// Other projects have kinds of this name, so one that is not found is not known to be deleted.
		return lo.SumBy(list.Items, func(set appsv1.StatefulSet) int { return wants(&set, set.Spec.Replicas) }), len(list.Items) > 0, err
	}
	return 0, false, nil
}

func wants(set client.Object, replicas *int32) int {
	if set.GetDeletionTimestamp() != nil {
		return 0
	}
	return int(lo.FromPtr(replicas))
}
