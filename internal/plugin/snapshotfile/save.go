package snapshotfile

import (
	"cmp"
	"context"
	"crypto/rand"
	"encoding/json"
	"slices"

	awsv1 "github.com/aws/karpenter-provider-aws/pkg/apis/v1"
	"github.com/samber/lo"
	"github.com/samber/lo/parallel"
	appsv1 "k8s.io/api/apps/v1"
	autoscalingv2 "k8s.io/api/autoscaling/v2"
	batchv1 "k8s.io/api/batch/v1"
	coordinationv1 "k8s.io/api/coordination/v1"
	corev1 "k8s.io/api/core/v1"
	nodev1 "k8s.io/api/node/v1"
	policyv1 "k8s.io/api/policy/v1"
	schedulingv1 "k8s.io/api/scheduling/v1"
	storagev1 "k8s.io/api/storage/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	"k8s.io/apimachinery/pkg/runtime"
	"sigs.k8s.io/controller-runtime/pkg/client"
	autoscalingv1beta1 "sigs.k8s.io/karpenter/pkg/apis/autoscaling/v1beta1"
	karpv1 "sigs.k8s.io/karpenter/pkg/apis/v1"
	karpv1alpha1 "sigs.k8s.io/karpenter/pkg/apis/v1alpha1"

	"github.com/plumbline/plumbline/internal/cluster"
	"github.com/plumbline/plumbline/internal/cluster/snapshot"
	"github.com/plumbline/plumbline/internal/plugin/check/clustercheck"
	"github.com/plumbline/plumbline/internal/plugin/workloads"
)

var (
	// No command gives an answer without the essential kinds.
	essential     = []runtime.Object{&karpv1.NodePool{}, &awsv1.EC2NodeClass{}, &karpv1.NodeClaim{}, &corev1.Node{}, &corev1.Pod{}, &appsv1.DaemonSet{}}
	sinceVersion2 = []runtime.Object{&autoscalingv2.HorizontalPodAutoscaler{}, &schedulingv1.PriorityClass{}, &nodev1.RuntimeClass{}}
	// Events come last, since what is kept of them turns on the workloads.
	optional = slices.Concat(sinceVersion2, []runtime.Object{
		&karpv1alpha1.NodeOverlay{}, &autoscalingv1beta1.CapacityBuffer{}, &policyv1.PodDisruptionBudget{},
		&appsv1.Deployment{}, &appsv1.StatefulSet{}, &appsv1.ReplicaSet{}, &corev1.ReplicationController{}, &batchv1.Job{}, &batchv1.CronJob{},
		&corev1.PersistentVolumeClaim{}, &corev1.PersistentVolume{}, &storagev1.StorageClass{}, &storagev1.CSINode{}, &storagev1.VolumeAttachment{},
		&corev1.Namespace{}, &corev1.LimitRange{}, &corev1.Service{}, &corev1.Event{},
	})
	kinds = slices.Concat(essential, optional, []runtime.Object{&coordinationv1.Lease{}})
)

// Save reads all that any command may ask of a cluster.
func Save(ctx context.Context, picture *cluster.Picture, namespace string) (*File, error) {
	f := &File{header: header{formatName, Version}, Taken: picture.Taken.UTC(), Namespace: namespace, Salt: []byte(rand.Text()),
		Unread: map[string]string{}, Objects: map[string][]json.RawMessage{"Lease": {}}}
	fleet, err := picture.Fleet(ctx)
	if err != nil {
		return nil, err
	}
	if err := picture.Load(ctx, essential...); err != nil {
		return nil, snapshot.ListError("what every command needs", err)
	}
	_ = picture.Load(ctx, optional...) // Each kind's error comes again below.
	r := newRedactor(fleet, lo.Must(picture.Claims(ctx)), f.Salt)
	for _, example := range slices.Concat(essential, optional) {
		kind := snapshot.KindOf(example).Kind
		objects, err := picture.Everything(ctx, example)
		if err != nil && !snapshot.IsNotServed(err) {
			// The server's message names the user.
			f.Unread[kind] = cmp.Or(string(apierrors.ReasonForError(err)), "the request failed")
			continue
		}
		for _, object := range objects {
			r.noteWorkload(object)
			r.noteEviction(object)
		}
		f.Objects[kind] = r.encode(kind, lo.Filter(objects, func(object runtime.Object, _ int) bool { return r.isRead(object) }))
	}
	if lease := picture.Controller.Lease(); lease != nil {
		f.Objects["Lease"] = r.encode("Lease", []runtime.Object{lease})
	}
	f.Findings, f.Prices = clustercheck.FromPrivateFields(ctx, fleet), StorePrices(picture.Prices())
	return f, ctx.Err()
}

func (r *redactor) encode(kind string, objects []runtime.Object) []json.RawMessage {
	const perTask = 500
	return append([]json.RawMessage{}, lo.Flatten(parallel.Map(lo.Chunk(objects, perTask), func(chunk []runtime.Object, _ int) []json.RawMessage {
		return lo.Map(chunk, func(object runtime.Object, _ int) json.RawMessage {
			whole := snapshot.Content(object.(client.Object))
			kept := r.redact(kind, whole)
			if workloads.Blank(whole, workloads.Kinds) != nil && kind != "Pod" {
				r.addRecord(kind, kept, object.(client.Object))
			}
			return lo.Must(json.Marshal(kept))
		})
	}))...)
}
