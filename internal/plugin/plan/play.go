package plan

import (
	"context"
	"fmt"
	"maps"
	"slices"

	"github.com/samber/lo"
	"k8s.io/apimachinery/pkg/types"

	"github.com/plumbline/plumbline/internal/diagnose"
	"github.com/plumbline/plumbline/internal/plugin/rehearsal"
	"github.com/plumbline/plumbline/internal/text"
	"github.com/plumbline/plumbline/internal/zones"
)

// played is the part of a change that is not to pools and classes, as a rehearsal takes it.
type played struct {
	// Change has Rollouts, DaemonSets, PDBs, Types and LostZone.
	rehearsal.Change
	// objects are the input's workloads, PDBs and overlays that are created, updated or deleted. What only --scale
	// changes is not among them.
	objects []ObjectChange
	// madeBy has the workload of each new pod, by the pod's UID.
	madeBy map[types.UID]diagnose.Object
	// restarted are the workloads whose running pods a new template replaces.
	restarted []diagnose.Object
	refused   []Refusal
	notes     []string
}

// play needs f.others.
func (f *fleet) play(_ context.Context, _ Cluster, change Change) (played, error) {
	p := played{madeBy: map[types.UID]diagnose.Object{}}
	var err error
	p.LostZone, err = f.zoneNamed(change.LoseZone)
	return p, err
}

// zoneNamed returns the name of a zone in which the cluster has a node or a subnet, given that name or its ID.
func (f *fleet) zoneNamed(written string) (string, error) {
	if written == "" {
		return "", nil
	}
	known := zones.Map{}
	for _, class := range f.today.classes {
		known.LearnClass(class)
	}
	for _, node := range f.Nodes {
		known.LearnLabels(node.Labels)
	}
	if lo.HasKey(known, written) {
		return written, nil
	}
	if name := known.Name(written); name != "" {
		return name, nil
	}
	all := lo.Map(slices.Sorted(maps.Keys(known)), func(name string, _ int) string { return fmt.Sprintf("%s (%s)", name, known[name]) })
	return "", fmt.Errorf("--lose-zone: the cluster has no zone %s: it has %s", text.Quote(written), text.Series(all, len(all), "and"))
}
