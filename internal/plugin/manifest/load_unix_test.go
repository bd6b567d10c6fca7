//go:build unix

package manifest_test

import (
	"os"
	"syscall"
	"testing"

	. "github.com/onsi/gomega"
	"github.com/samber/lo"

	"github.com/plumbline/plumbline/internal/plugin/manifest"
)

func TestAPipeIsReadOnlyIfItIsNamed(t *testing.T) {
	g := NewWithT(t)
	repository(t, map[string]string{"a.yaml": pool, "c.yaml": "-> b.yaml"})
	g.Expect(syscall.Mkfifo("b.yaml", 0o600)).To(Succeed())
	g.Expect(syscall.Mkfifo("kustomization.yml", 0o600)).To(Succeed())
	g.Expect(manifest.Load([]string{"."}, nil)).To(And(HaveField("Objects", HaveLen(1)),
		HaveField("Unread", And(HaveLen(3), HaveEach(HaveField("Reason", ContainSubstring("FIFO")))))))

	go func() { lo.Must0(os.WriteFile("b.yaml", []byte(pool), 0)) }()
	g.Expect(manifest.Load([]string{"b.yaml"}, nil)).To(HaveField("Objects", HaveLen(1)))
}
