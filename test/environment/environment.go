// Package environment is a cluster in which to run the controller with no AWS account and no container engine: a real
// control plane, a simulated AWS account, and an agent for the nodes. It touches nothing of the user's, and talks only
// to loopback. See docs/testing.md.
package environment

import (
	"context"
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"sync"

	corev1 "k8s.io/api/core/v1"

	"github.com/plumbline/plumbline/test/environment/agent"
	"github.com/plumbline/plumbline/test/environment/awssim"
	"github.com/plumbline/plumbline/test/environment/controlplane"
)

// Environment is a running cluster with Karpenter's CRDs and RBAC, and no controller until one is started.
type Environment struct {
	*Connection
	Paths Paths
	// Dir holds the state and the logs, and goes with Stop.
	Dir          string
	ControlPlane *controlplane.ControlPlane
	AWS          *awssim.Simulator
	Agent        *agent.Agent
	// PortForwarder is the kubelet endpoint of the managed node.
	PortForwarder *agent.PortForwarder

	chart chart
	// hasManagedNode is set once the controller's pod has a node to run on.
	hasManagedNode bool
	// rolledOut is the pod of RollOut, which the next controller to start runs as.
	rolledOut *corev1.Pod
	// leaseMu keeps a dead leader's last renewal from overwriting what is written after its death.
	leaseMu sync.Mutex

	// mu guards controllers, to which a running Deployment adds.
	mu          sync.Mutex
	controllers []*Controller
}

// New brings an environment up. The seed is the simulator's.
func New(ctx context.Context, seed uint64) (*Environment, error) {
	e := &Environment{PortForwarder: agent.StartPortForwarder()}
	if err := e.start(ctx, seed); err != nil {
		e.Stop()
		return nil, err
	}
	return e, nil
}

func (e *Environment) start(ctx context.Context, seed uint64) (err error) {
	if e.Paths, err = FindPaths(ctx); err != nil {
		return err
	}
	if err := mustExist(filepath.Join(e.Paths.Kubernetes, "kube-apiserver"), "kubernetes"); err != nil {
		return err
	}
	if e.Dir, err = os.MkdirTemp("", "plumbline-"); err != nil {
		return err
	}
	if e.ControlPlane, err = controlplane.Start(ctx, e.Paths.Kubernetes, e.Dir); err != nil {
		return err
	}
	if e.Connection, err = Connect(ctx, e.ControlPlane.Config); err != nil {
		return err
	}
	if err := e.install(ctx); err != nil {
		return fmt.Errorf("installing Karpenter's CRDs and RBAC: %w", err)
	}
	return e.openAccount(awssim.Region, seed)
}

func (e *Environment) openAccount(region string, seed uint64) (err error) {
	if e.Agent, err = agent.Start(e.Config); err != nil {
		return err
	}
	e.AWS = awssim.Start(awssim.Options{
		Region: region, Seed: seed, ClusterEndpoint: e.Config.Host,
		OnLaunch: e.Agent.Observe, OnReboot: e.Agent.Observe, OnTerminate: e.Agent.Observe,
	})
	return nil
}

func (e *Environment) closeAccount() {
	for _, controller := range e.Controllers() {
		controller.Kill()
	}
	if e.AWS != nil {
		e.AWS.Close()
		e.Agent.Stop()
	}
	e.controllers, e.AWS, e.Agent = nil, nil, nil
}

// MoveTo opens a new AWS account in one of awssim.Regions, until the next Reset. The cluster must still be empty.
func (e *Environment) MoveTo(region string, seed uint64) error {
	if err := awssim.CheckRegion(region); err != nil {
		return err
	}
	e.closeAccount()
	return e.openAccount(region, seed)
}

// Reset kills the controllers, empties the cluster and opens a new AWS account, which takes far less than New.
func (e *Environment) Reset(ctx context.Context, seed uint64) error {
	e.closeAccount()
	return errors.Join(e.wipe(ctx, wiped), e.openAccount(awssim.Region, seed))
}

// Rewind is Reset, but removes only what a controller made, so that another can be given the same work.
func (e *Environment) Rewind(ctx context.Context, seed uint64) error {
	region := e.AWS.Region()
	e.closeAccount()
	return errors.Join(e.wipe(ctx, launched), e.openAccount(region, seed))
}

// Stop ends every process and removes Dir.
func (e *Environment) Stop() {
	e.closeAccount()
	e.PortForwarder.Close()
	if e.Connection != nil {
		e.Close()
	}
	if e.ControlPlane != nil {
		e.ControlPlane.Stop()
	}
	_ = os.RemoveAll(e.Dir)
}
