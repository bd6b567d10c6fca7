package reality_test

// This file plays a seed out under the official controller.

import (
	"bytes"
	"context"
	"errors"
	"fmt"
	"math"
	"os/exec"
	"path/filepath"
	"strings"
	"time"

	"github.com/samber/lo"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/util/sets"
	"k8s.io/apimachinery/pkg/util/wait"
	"sigs.k8s.io/controller-runtime/pkg/client"
	karpv1 "sigs.k8s.io/karpenter/pkg/apis/v1"

	. "github.com/plumbline/plumbline/test/environment"
	"github.com/plumbline/plumbline/test/environment/awssim"
)

const patience = 10 * time.Minute

type sandbox struct {
	*Environment
	deployment *Deployment
	controller *Controller
}

// play leaves the seed's record in dir, and returns it with what plan said beforehand.
func play(ctx context.Context, seed uint64, dir string) (*record, answer, error) {
	ctx, cancel := context.WithCancel(ctx)
	defer cancel()
	env, err := New(ctx, seed)
	if err != nil {
		return nil, answer{}, err
	}
	defer env.Stop()
	s, w, r := &sandbox{Environment: env}, newWorld(seed), &record{Seed: seed, dir: dir}
	if err := s.build(ctx, w); err != nil {
		return nil, answer{}, fmt.Errorf("building the cluster: %w", err)
	}
	if r.Before, err = s.settle(ctx); err != nil {
		return nil, answer{}, fmt.Errorf("before the change: %w", err)
	}
	r.Change = w.change(seed)
	if err := r.saveInputs(ctx, s); err != nil {
		return nil, answer{}, err
	}
	said := r.plan(ctx, env.Paths, "--kubeconfig", env.ControlPlane.Kubeconfig)

	drifted, err := s.watchDrift(ctx)
	if err != nil {
		return nil, answer{}, err
	}
	if err := s.apply(ctx, r.Change); err != nil {
		return nil, answer{}, err
	}
	if r.After, err = s.settle(ctx); err != nil {
		return nil, answer{}, fmt.Errorf("after the change: %w", err)
	}
	if r.Drifted, err = drifted(); err != nil {
		return nil, answer{}, err
	}
	return r, said, r.saveOutcome(s)
}

func (s *sandbox) build(ctx context.Context, w *world) error {
	s.AWS.KeepInstanceTypes(catalogue)
	s.AWS.SetDelays(awssim.Delays{})
	if err := errors.Join(s.AddManagedNode(ctx), s.apply(ctx, change{Manifests: Manifest(w.storage...) + Manifest(w.infrastructure()...)})); err != nil {
		return err
	}
	// Karpenter spares a node for two batches after it has nominated it for a pod, and for 10 s at least.
	deployment, err := s.Deploy(ctx, Stock, Variables{"FEATURE_GATES": w.gates, "BATCH_MAX_DURATION": "5s"})
	if err != nil {
		return err
	}
	s.deployment, s.controller = deployment, deployment.Controller()
	if err := until(ctx, s.poolsAreReady); err != nil {
		return fmt.Errorf("waiting for the pools: %w", err)
	}
	if err := s.apply(ctx, change{Manifests: Manifest(w.workloads()...)}); err != nil {
		return err
	}
	return until(ctx, s.pricesAreOut)
}

func until(ctx context.Context, done wait.ConditionWithContextFunc) error {
	return wait.PollUntilContextTimeout(ctx, time.Second, patience, true, done)
}

func (s *sandbox) poolsAreReady(ctx context.Context) (bool, error) {
	var pools karpv1.NodePoolList
	err := s.Client.List(ctx, &pools)
	return lo.EveryBy(pools.Items, func(pool karpv1.NodePool) bool { return pool.StatusConditions().Root().IsTrue() }), err
}

// pricesAreOut holds once the controller's gauges, which plan reads, have the account's prices.
func (s *sandbox) pricesAreOut(ctx context.Context) (bool, error) {
	samples, err := s.controller.Samples(ctx, "karpenter_cloudprovider_instance_type_offering_price_estimate")
	samples = lo.Filter(samples, func(sample Sample, _ int) bool {
		return sample.Labels["capacity_type"] == spot && lo.Contains(zones, sample.Labels["zone"])
	})
	return len(samples) > 0 && lo.EveryBy(samples, func(sample Sample) bool {
		return sample.Value == 0 || math.Abs(sample.Value-s.price(sample.Labels["instance_type"], sample.Labels["zone"], spot)) < 1e-9
	}), err
}

func (s *sandbox) price(instanceType, zone, capacityType string) float64 {
	return s.AWS.Price(awssim.Offering{InstanceType: instanceType, Zone: awssim.Zone{Name: zone, ID: s.AWS.ZoneID(zone)}, CapacityType: capacityType})
}

func (s *sandbox) apply(ctx context.Context, c change) (err error) {
	if c.Manifests != "" {
		err = s.run(ctx, filepath.Join(s.Paths.Kubernetes, "kubectl"), c.Manifests, "apply", "--validate=false", "-f", "-")
	}
	if err == nil && len(c.Deleted) > 0 {
		err = s.run(ctx, filepath.Join(s.Paths.Kubernetes, "kubectl"), "", append([]string{"delete", "--wait=false"}, c.Deleted...)...)
	}
	return err
}

// command knows of no cluster but the sandbox, and finds no program but Kubernetes' own.
func (s *sandbox) command(ctx context.Context, program string, args ...string) *exec.Cmd {
	cmd := exec.CommandContext(ctx, program, args...)
	cmd.Env = []string{"HOME=" + s.Dir, "KUBECONFIG=" + s.ControlPlane.Kubeconfig, "PATH=" + s.Paths.Kubernetes}
	return cmd
}

func (s *sandbox) run(ctx context.Context, program, stdin string, args ...string) error {
	cmd := s.command(ctx, program, args...)
	cmd.Stdin = strings.NewReader(stdin)
	if output, err := cmd.CombinedOutput(); err != nil {
		return fmt.Errorf("%s: %w: %s", cmd, err, bytes.TrimSpace(output))
	}
	return nil
}

// watchDrift notes each claim that gets the Drifted condition, however soon it goes, until stop is called.
func (s *sandbox) watchDrift(ctx context.Context) (stop func() ([]string, error), err error) {
	var claims karpv1.NodeClaimList
	if err := s.Client.List(ctx, &claims); err != nil {
		return nil, err
	}
	watcher, err := s.Client.Watch(ctx, &karpv1.NodeClaimList{}, &client.ListOptions{Raw: &metav1.ListOptions{ResourceVersion: claims.ResourceVersion}})
	if err != nil {
		return nil, err
	}
	drifted, ended := sets.New[string](), make(chan struct{})
	go func() {
		defer close(ended)
		for event := range watcher.ResultChan() {
			if claim, ok := event.Object.(*karpv1.NodeClaim); ok && claim.StatusConditions().IsTrue(karpv1.ConditionTypeDrifted) {
				drifted.Insert(claim.Name)
			}
		}
	}()
	return func() ([]string, error) {
		select {
		case <-ended:
			return nil, errors.New("the watch on NodeClaims ended early")
		default:
			watcher.Stop()
			<-ended
			return sets.List(drifted), nil
		}
	}, nil
}
