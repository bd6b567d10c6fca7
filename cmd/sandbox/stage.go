package main

import (
	"context"
	"errors"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"time"

	"github.com/samber/lo"
	appsv1 "k8s.io/api/apps/v1"
	corev1 "k8s.io/api/core/v1"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"github.com/plumbline/plumbline/test/environment"
	"github.com/plumbline/plumbline/test/environment/awssim"
)

// patience is how long the demo waits for any one thing.
const patience = 90 * time.Second

// stage is a running environment and its controller.
type stage struct {
	*environment.Environment
	deployment *environment.Deployment
	began      time.Time
}

func newStage() *stage { return &stage{began: time.Now()} }

func (s *stage) open(ctx context.Context, chosen options) error {
	variables, err := controllerVariables(chosen.variables)
	if err := errors.Join(err, awssim.CheckRegion(chosen.region)); err != nil {
		return err
	}
	s.say("Starting etcd, the API server, the scheduler, the controller manager and a simulated AWS account")
	if s.Environment, err = environment.New(ctx, seed); err != nil {
		return err
	}
	if err := s.MoveTo(chosen.region, seed); err != nil {
		return err
	}
	zones := lo.Map(s.AWS.Zones()[:3], func(zone awssim.Zone, _ int) string { return zone.Name + " is " + zone.ID })
	s.say("In this account, %s", strings.Join(zones, ", "))
	s.say("Starting %s with the official chart's RBAC, as a pod on a managed node", lo.Ternary(chosen.stock, "the official controller", "Plumbline"))
	if err := s.AddManagedNode(ctx); err != nil {
		return err
	}
	s.deployment, err = s.Deploy(ctx, lo.Ternary(chosen.stock, environment.Stock, environment.Plumbline), variables)
	return err
}

// controllerVariables are those of --env, over Plumbline's own from the user's shell. The controller gets no others of the user's.
func controllerVariables(assignments []string) (environment.Variables, error) {
	variables := environment.Variables{}
	for _, variable := range os.Environ() {
		if name, value, _ := strings.Cut(variable, "="); strings.HasPrefix(name, "PLUMBLINE_") {
			variables[name] = value
		}
	}
	for _, assignment := range assignments {
		name, value, found := strings.Cut(assignment, "=")
		if !found || name == "" {
			return nil, fmt.Errorf("--env %q is not NAME=VALUE", assignment)
		}
		if environment.IsLocalVariable(name) {
			return nil, fmt.Errorf("--env cannot set %s: the sandbox aims the controller at its own cluster and account, whose region is --region", name)
		}
		variables[name] = value
	}
	return variables, nil
}

// say prints a line of progress.
func (s *stage) say(format string, args ...any) {
	fmt.Printf("[%3.0fs] %s\n", time.Since(s.began).Seconds(), fmt.Sprintf(format, args...))
}

// applyExamples applies files of examples/.
func (s *stage) applyExamples(ctx context.Context, names ...string) error {
	for _, name := range names {
		s.say("Applying examples/%s", name)
		manifest, err := os.ReadFile(filepath.Join(s.Paths.Root, "examples", name))
		if err != nil {
			return err
		}
		if err := s.Apply(ctx, string(manifest)); err != nil {
			return fmt.Errorf("applying examples/%s: %w", name, err)
		}
	}
	return nil
}

// plugin prepares a run of kubectl plumbline against the cluster.
func (s *stage) plugin(ctx context.Context, args ...string) *exec.Cmd {
	cmd := exec.CommandContext(ctx, filepath.Join(s.Paths.Root, "bin", "kubectl-plumbline"), append(args, "--kubeconfig", s.ControlPlane.Kubeconfig)...)
	cmd.Env = []string{"HOME=" + s.Dir}
	return cmd
}

// pause waits a moment, and fails if the controller has ended.
func (s *stage) pause(ctx context.Context) error {
	select {
	case <-ctx.Done():
		return ctx.Err()
	case <-time.After(200 * time.Millisecond):
	}
	if controller := s.deployment.Controller(); controller.Exited() {
		return fmt.Errorf("the controller ended:\n%s", controller.Log())
	}
	return nil
}

// await polls until done.
func (s *stage) await(ctx context.Context, what string, done func() (bool, error)) error {
	for deadline := time.Now().Add(patience); time.Now().Before(deadline); {
		if finished, err := done(); finished || err != nil {
			return err
		}
		if err := s.pause(ctx); err != nil {
			return err
		}
	}
	return fmt.Errorf("gave up after %s waiting for %s", patience, what)
}

// run creates workloads, waits until their pods are bound, and returns the node of each pod.
func (s *stage) run(ctx context.Context, workloads ...*appsv1.Deployment) ([]corev1.Node, error) {
	for _, workload := range workloads {
		s.say("Creating %d pods of %s", *workload.Spec.Replicas, workload.Name)
		if err := s.Client.Create(ctx, workload); err != nil {
			return nil, err
		}
	}
	var nodes []corev1.Node
	for _, workload := range workloads {
		var bound []corev1.Pod
		if err := s.await(ctx, "nodes for the pods of "+workload.Name, func() (bool, error) {
			var pods corev1.PodList
			err := s.Client.List(ctx, &pods, client.MatchingLabels(workload.Spec.Selector.MatchLabels))
			before := len(bound)
			if bound = lo.Filter(pods.Items, func(pod corev1.Pod, _ int) bool { return pod.Spec.NodeName != "" }); len(bound) != before {
				s.say("%s: %d of %d pods are bound", workload.Name, len(bound), *workload.Spec.Replicas)
			}
			return len(bound) == int(*workload.Spec.Replicas), err
		}); err != nil {
			return nil, err
		}
		for _, pod := range bound {
			var node corev1.Node
			if err := s.Client.Get(ctx, client.ObjectKey{Name: pod.Spec.NodeName}, &node); err != nil {
				return nil, err
			}
			nodes = append(nodes, node)
		}
	}
	return nodes, nil
}
