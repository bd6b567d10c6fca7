package manifest

import (
	"os"
	"path/filepath"

	"k8s.io/apimachinery/pkg/util/sets"
	"sigs.k8s.io/yaml"
)

// patchIndex holds, for each directory asked about, the files that its kustomization uses as patches. A patch has a
// kind and a name but only some of the fields, so it would be refused if it were taken for an object.
type patchIndex map[string]sets.Set[string]

// isPatch looks beside the file and in the two directories above, which covers overlay/patches/nodes/pool.yaml.
func (index patchIndex) isPatch(path string) bool {
	path = realPath(path)
	dir := path
	for range 3 {
		if dir = filepath.Dir(dir); index[dir] == nil {
			index[dir] = patchesIn(dir)
		}
		if index[dir].Has(path) {
			return true
		}
	}
	return false
}

// patchesIn finds nothing in a kustomization that cannot be read. That is for Kustomize to report.
func patchesIn(dir string) sets.Set[string] {
	const largest = 256 << 10
	patches := sets.New[string]()
	for _, name := range []string{"kustomization.yaml", "kustomization.yml", "Kustomization"} {
		path := filepath.Join(dir, name)
		if info, err := os.Stat(path); err != nil || !info.Mode().IsRegular() || info.Size() > largest {
			continue
		}
		var kustomization struct{ Patches, PatchesStrategicMerge []any }
		if content, err := os.ReadFile(path); err != nil || yaml.Unmarshal(content, &kustomization) != nil {
			continue
		}
		for _, patch := range append(kustomization.Patches, kustomization.PatchesStrategicMerge...) {
			if fields, ok := patch.(map[string]any); ok {
				patch = fields["path"]
			}
			if file, ok := patch.(string); ok {
				patches.Insert(realPath(filepath.Join(dir, file)))
			}
		}
	}
	return patches
}
