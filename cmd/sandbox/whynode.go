package main

import (
	"context"
	"fmt"
	"strings"

	"github.com/samber/lo"
	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/types"
	"sigs.k8s.io/controller-runtime/pkg/client"
	karpv1 "sigs.k8s.io/karpenter/pkg/apis/v1"

	"github.com/plumbline/plumbline/test/environment"
)

func nodeIsToldWhy(ctx context.Context, s *stage) error {
	const name = "batch"
	pool := environment.NodePool(name, name)
	pool.Spec.Template.Annotations = map[string]string{karpv1.DoNotDisruptAnnotationKey: "true"}
	pool.Spec.Template.Spec.Taints = []corev1.Taint{{Key: name, Effect: corev1.TaintEffectNoSchedule}}
	pool.Spec.Disruption.ConsolidateAfter = karpv1.MustParseNillableDuration("0s")
	s.say("Creating NodePool %s, whose template has karpenter.sh/do-not-disrupt", name)
	for _, object := range []client.Object{environment.NodeClass(name), pool} {
		if err := s.Client.Create(ctx, object); err != nil {
			return err
		}
	}
	job := environment.Pods(name, 1, environment.OnPool(name), environment.Tolerating(name), environment.CPU("6"))
	nodes, err := s.run(ctx, job)
	if err != nil {
		return err
	}
	node := &nodes[0]
	s.say("The work is done. Deleting %s leaves %s empty, and it stays", name, node.Name)
	if err := s.Client.Delete(ctx, job); err != nil {
		return err
	}
	if err := s.showWhyNode(ctx, "node/"+node.Name, "Otherwise Karpenter would delete it, as it is empty"); err != nil {
		return err
	}

	s.say("Removing the annotation from the node")
	if err := s.Client.Patch(ctx, node, client.RawPatch(types.MergePatchType,
		fmt.Appendf(nil, `{"metadata":{"annotations":{%q:null}}}`, karpv1.DoNotDisruptAnnotationKey))); err != nil {
		return err
	}
	return s.await(ctx, "the pool's NodeRemoved event", func() (bool, error) {
		var events corev1.EventList
		err := s.Client.List(ctx, &events, client.MatchingFields{"involvedObject.name": name, "reason": "NodeRemoved"})
		event, found := lo.Find(events.Items, func(e corev1.Event) bool { return strings.Contains(e.Message, "removed: Empty") })
		if found {
			s.say("The pool's event: %s", event.Message)
		}
		return found, err
	})
}

// showWhyNode prints the plugin's answer, once that has the words.
func (s *stage) showWhyNode(ctx context.Context, target, words string) error {
	var output []byte
	err := s.await(ctx, "kubectl plumbline why to say "+words, func() (done bool, err error) {
		cmd := s.plugin(ctx, "why", target)
		output, err = cmd.CombinedOutput()
		return strings.Contains(string(output), words), err
	})
	fmt.Printf("\n  $ kubectl plumbline why %s\n  %s\n", target, strings.ReplaceAll(string(output), "\n", "\n  "))
	return err
}
