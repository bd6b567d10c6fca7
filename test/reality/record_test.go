package reality_test

// This file keeps what a seed did, so that a later plugin can be scored with no sandbox.

import (
	"context"
	"encoding/json"
	"errors"
	"os"
	"path/filepath"
	"slices"
	"strings"

	"github.com/samber/lo"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/apimachinery/pkg/runtime/schema"
	"k8s.io/client-go/kubernetes/scheme"

	"github.com/plumbline/plumbline/internal/cluster"
	"github.com/plumbline/plumbline/internal/cluster/instancetypes"
	"github.com/plumbline/plumbline/internal/cluster/snapshot"
	"github.com/plumbline/plumbline/internal/plugin/snapshotfile"
)

// The files in a seed's folder.
const (
	recordFile   = "record.json"
	changeFile   = "change.yaml"
	snapshotFile = "snapshot.json.gz"
	objectsFile  = "objects.json"
	logFile      = "controller.log"
	planFile     = "plan.json"
)

// A record is what really happened.
type record struct {
	Seed   uint64
	Change change
	// Arguments are plan's, in the seed's folder.
	Arguments     []string
	Before, After fleet
	// Drifted has the claims that got that condition.
	Drifted []string

	dir string
}

func (r *record) path(name string) string { return filepath.Join(r.dir, name) }

func (r *record) saveInputs(ctx context.Context, s *sandbox) error {
	if r.Change.Manifests != "" {
		r.Arguments = []string{"-f", changeFile}
	}
	for _, name := range r.Change.Deleted {
		r.Arguments = append(r.Arguments, "--delete", name)
	}
	objects, err := s.dump(ctx)
	return errors.Join(err, os.RemoveAll(r.path(recordFile)), os.MkdirAll(r.dir, 0o750), writeJSON(r.path(objectsFile), objects),
		os.WriteFile(r.path(changeFile), []byte(r.Change.Manifests), 0o600), s.run(ctx, plugin(s.Paths), "", "snapshot", r.path(snapshotFile)))
}

// saveOutcome writes the record last, so that a folder with one is whole.
func (r *record) saveOutcome(s *sandbox) error {
	logs, _ := filepath.Glob(filepath.Join(s.Dir, "controller-*.log"))
	log, err := os.ReadFile(logs[0])
	return errors.Join(err, os.WriteFile(r.path(logFile), log, 0o600), writeJSON(r.path(recordFile), r))
}

func writeJSON(path string, value any) error {
	encoded, err := json.MarshalIndent(value, "", " ")
	return errors.Join(err, os.WriteFile(path, encoded, 0o600))
}

func readJSON(path string, into any) error {
	encoded, err := os.ReadFile(path)
	if err != nil {
		return err
	}
	return json.Unmarshal(encoded, into)
}

// dumpedGroups are those that may bear on a plan.
var dumpedGroups = []string{"", "apps", "batch", "policy", "autoscaling", "storage.k8s.io", "scheduling.k8s.io", "node.k8s.io", "coordination.k8s.io",
	"karpenter.sh", "karpenter.k8s.aws", "autoscaling.x-k8s.io"}

type dumpedKind struct {
	Kind  schema.GroupVersionKind
	Items []json.RawMessage
}

func (s *sandbox) dump(ctx context.Context) (dumped []dumpedKind, err error) {
	served, err := s.Clientset.Discovery().ServerPreferredResources()
	if err != nil {
		return nil, err
	}
	for _, group := range served {
		for _, resource := range group.APIResources {
			kind := schema.FromAPIVersionAndKind(group.GroupVersion, resource.Kind)
			if !slices.Contains(dumpedGroups, kind.Group) || !slices.Contains(resource.Verbs, "watch") || strings.Contains(resource.Name, "/") || kind.Kind == "Secret" {
				continue
			}
			list := &unstructured.UnstructuredList{}
			list.SetGroupVersionKind(snapshot.ListOf(kind))
			err = errors.Join(err, s.Client.List(ctx, list))
			dumped = append(dumped, dumpedKind{kind, lo.Map(list.Items, func(item unstructured.Unstructured, _ int) json.RawMessage { return lo.Must(item.MarshalJSON()) })})
		}
	}
	return dumped, err
}

// openRecord makes the snapshot again from the whole objects, since today's may hold fields that the recorder's did not.
func openRecord(ctx context.Context, dir string) (*record, error) {
	r := &record{dir: dir}
	var dumped []dumpedKind
	old, err := snapshotfile.Read(r.path(snapshotFile))
	if err := errors.Join(err, readJSON(r.path(recordFile), r), readJSON(r.path(objectsFile), &dumped)); err != nil {
		return nil, err
	}
	view := snapshot.Of()
	for _, kind := range dumped {
		if example, err := scheme.Scheme.New(kind.Kind); err == nil {
			if err := view.Restore(example, kind.Items); err != nil {
				return nil, err
			}
		}
	}
	ctx, picture := cluster.Take(instancetypes.WithDefaults(ctx), cluster.Sources{Reader: view, Catalog: func() (*instancetypes.Provider, error) { return instancetypes.Embedded(), nil }})
	file, err := snapshotfile.Save(ctx, picture, metav1.NamespaceDefault)
	if err != nil {
		return nil, err
	}
	file.Taken, file.Prices = old.Taken, old.Prices
	return r, file.Write(r.path(snapshotFile))
}
