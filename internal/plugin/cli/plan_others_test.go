package cli

import (
	"strings"
	"testing"

	. "github.com/onsi/gomega"
)

func TestPlanCountsOrNamesTheRestOfItsInput(t *testing.T) {
	inPlace := strings.NewReplacer("team: a", "team: b", "Report", "InPlace").Replace(plannedPool)
	const agent = `{apiVersion: apps/v1, kind: DaemonSet, metadata: {name: agent}, spec: {template: {spec: {
  nodeSelector: {team: b}, tolerations: [{operator: Exists}], containers: [{name: agent, resources: {requests: {cpu: 3}}}]}}}}`
	for _, c := range []struct{ more, totals, words string }{
		{"", "0 to replace, 1 to edit", "in place"},
		{agent, "1 to replace, 0 to edit", "a pod of DaemonSet tools/agent"},
		{"apiVersion: apps/v1\nkind: DaemonSet\nspec: [\n", "0 to edit, 0 to delete, 1 unknown", "Not counted: <stdin>:"},
		{"{apiVersion: storage.k8s.io/v1, kind: StorageClass, metadata: {name: fast}}", "1 to edit", "Not counted: 1 object of kind StorageClass, which can change"},
	} {
		got := execute(t, plannedCluster(), inPlace+"---\n"+c.more, "plan", "--controller", "plumbline", "-n", "tools", "-f", "-")
		NewWithT(t).Expect(got.Stdout).To(And(ContainSubstring(c.totals), ContainSubstring(c.words)), got.Stderr)
	}
}
