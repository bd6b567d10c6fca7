// Package running finds out which controller a cluster runs, and with which settings.
package running

import (
	"fmt"
	"slices"
	"strings"

	"github.com/samber/lo"

	"github.com/plumbline/plumbline/internal/settings"
)

// Controller is the pod of Karpenter that leads or, if none runs, the one that its Deployment would start.
// The zero value is a controller of which nothing is known.
type Controller struct {
	Deployment string `json:"deployment,omitempty"`
	Image      string `json:"image,omitempty"`
	Plumbline  bool   `json:"plumbline"`
	// Karpenter is upstream's version, if the image's tag gives it.
	Karpenter string `json:"karpenter,omitempty"`
	// Rollout is set if a controller of another kind or version, or with other gates, may take over at any moment.
	Rollout bool `json:"rollout,omitempty"`
	// Wanted is what the Deployment names, if that has yet to replace this one.
	Wanted *Controller `json:"wanted,omitempty"`

	// WhyUnknown is set when Karpenter is empty.
	WhyUnknown string `json:"-"`
	// ChartVersion is the version of Karpenter that the Deployment's chart is for.
	ChartVersion string `json:"-"`
	// Variables are those whose values the pod spells out. An argument is filed under the variable that it overrides.
	Variables           map[string]string `json:"-"`
	BestEffortMinValues bool              `json:"-"`
	ZoneIDTopology      bool              `json:"-"`

	// imageKnown is set if the image is surely one or the other, and gatesHidden if a ConfigMap or a Secret may set gates.
	imageKnown, gatesHidden bool
	// successors are the controllers that may take over in a rollout.
	successors []Controller
	// hidden are the variables that come from a ConfigMap or a Secret. With hasEnvFrom, any that is not spelled out may.
	hidden     []string
	hasEnvFrom bool
	health     health
}

// As returns the controller with the user's word for which image it is.
func (c Controller) As(plumbline bool) Controller {
	c.Plumbline, c.imageKnown, c.gatesHidden = plumbline, true, false
	c.ZoneIDTopology = plumbline && c.ConfiguredGates().ZoneIDTopology
	c.successors = lo.Map(c.successors, func(successor Controller, _ int) Controller { return successor.As(plumbline) })
	return c
}

// ConfiguredGates are the gates that Plumbline has in this pod, or would have after a swap.
func (c Controller) ConfiguredGates() settings.Gates {
	// With a value that does not parse, Plumbline does not start, and so none of its features acts.
	gates, _ := settings.ParseGates(c.Variables[settings.GatesVariable])
	return gates
}

// AssumedZoneIDTopology is the gate for an answer that needs one value. If the controller cannot be seen, it is on:
// that can only miss a cause, and never invents one.
func (c Controller) AssumedZoneIDTopology() bool { return c.Deployment == "" || c.ZoneIDTopology }

// PossibleGates has one item if it is known which of Plumbline's features will act. The official controller has none on.
// Otherwise it has the gates of each side of a rollout, and both extremes for what cannot be read.
// Those with ZoneIDTopology come last.
func (c Controller) PossibleGates() []settings.Gates {
	possible := c.ownGates()
	for _, successor := range c.successors {
		possible = append(possible, successor.ownGates()...)
	}
	with, without := lo.FilterReject(lo.Uniq(possible), func(gates settings.Gates, _ int) bool { return gates.ZoneIDTopology })
	return append(without, with...)
}

func (c Controller) ownGates() []settings.Gates {
	switch {
	case !c.imageKnown, c.Plumbline && c.gatesHidden:
		return []settings.Gates{{}, c.ConfiguredGates()}
	case c.Plumbline:
		return []settings.Gates{c.ConfiguredGates()}
	}
	return []settings.Gates{{}}
}

// actsLike does not compare whole images or environments, since webhooks change those of a pod.
func (c Controller) actsLike(other Controller) bool {
	return c.Plumbline == other.Plumbline && c.Karpenter == other.Karpenter && slices.Equal(c.ownGates(), other.ownGates())
}

func (c Controller) String() string {
	if c.Deployment == "" {
		return "The running controller is not known."
	}
	runs := fmt.Sprintf("Deployment %s runs %s (%s).", c.Deployment, lo.Ternary(c.Plumbline, "Plumbline", "the official Karpenter"), withoutDigest(c.Image))
	switch {
	case c.Rollout:
		return runs + " A rollout is under way."
	case c.Wanted != nil:
		return fmt.Sprintf("%s Its rollout of %s has stopped.", runs, withoutDigest(c.Wanted.Image))
	}
	return runs
}

func withoutDigest(image string) string {
	name, _, _ := strings.Cut(image, "@")
	return name
}
