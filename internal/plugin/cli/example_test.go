package cli

import (
	"os"
	"path/filepath"
	"strings"
	"testing"

	. "github.com/onsi/gomega"
	"github.com/samber/lo"

	"github.com/plumbline/plumbline/internal/plugin/snapshotfile"
)

// The files in testdata/snapshots are never made again: each is a version of the format as it was first written.
func TestTheReadmesCommandsWorkOnEverySnapshot(t *testing.T) {
	const examples = "../../../examples/"
	edited := strings.ReplaceAll(string(lo.Must(os.ReadFile(examples+"two-zones.yaml"))), "streaming", "video")
	files := append(lo.Must(filepath.Glob("testdata/snapshots/*")), examples+"snapshot.json.gz")
	NewWithT(t).Expect(files).To(HaveLen(snapshotfile.Version + 1))
	for _, file := range files {
		for command, want := range map[string]string{
			"why -A":    `stuck \(Zone\)(?s:.*)remove the leading space`,
			"why nodes": `PodDisruptionBudget +1 +\$0\.[1-9](?s:.*)at the controller's prices`,
			"check":     `\[MalformedID\]`,
			"zones":     `use1-az1`,
			"plan -f -": `[1-9] to replace`,
		} {
			got := execute(t, nil, edited, append(strings.Fields(command), "--from", file)...)
			NewWithT(t).Expect(got.Stdout).To(MatchRegexp(want), "%s --from %s: %s", command, file, got.Stderr)
		}
	}
}
