// Package wiring makes those calls of upstream's main function whose arguments differ between Karpenter's lines.
package wiring

import (
	"github.com/aws/karpenter-provider-aws/pkg/providers/instance"
	"github.com/aws/karpenter-provider-aws/pkg/providers/instancetype"
	"github.com/aws/karpenter-provider-aws/pkg/providers/launchtemplate"
	"github.com/aws/karpenter-provider-aws/pkg/providers/subnet"
	"sigs.k8s.io/controller-runtime/pkg/client"
	"sigs.k8s.io/karpenter/pkg/cloudprovider"
	"sigs.k8s.io/karpenter/pkg/controllers/state"
)

// Providers take the place of the operator's own.
type Providers struct {
	Subnets         subnet.Provider
	InstanceTypes   instancetype.Provider
	LaunchTemplates launchtemplate.Provider
	Instances       instance.Provider
}

// Core is what core's controllers are given in place of the operator's own.
type Core struct {
	Client                 client.Client
	Cloud, WithoutOverlays cloudprovider.CloudProvider
	State                  *state.Cluster
}
