package suite

import (
	"context"
	"os"
	"path/filepath"
	"strings"

	. "github.com/onsi/ginkgo/v2"
	. "github.com/onsi/gomega"
	"github.com/samber/lo"
)

// PluginUser is the one to whom GrantDocumentedRole gives it.
const PluginUser = "plugin-user"

// GrantDocumentedRole applies the ClusterRole in docs/cli.md, so that a spec can show it to be enough.
func GrantDocumentedRole() {
	GinkgoHelper()
	_, role, _ := strings.Cut(string(lo.Must(os.ReadFile(filepath.Join(Env().Paths.Root, "docs", "cli.md")))), "```yaml\n")
	role, _, _ = strings.Cut(role, "```")
	Expect(Cluster.Apply(context.Background(), role+`---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRoleBinding
metadata: {name: plumbline}
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: ClusterRole, name: plumbline}
subjects: [{apiGroup: rbac.authorization.k8s.io, kind: User, name: `+PluginUser+`}]`)).To(Succeed())
}
