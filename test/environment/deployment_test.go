package environment

import (
	"os/exec"
	"path/filepath"
	"testing"

	. "github.com/onsi/gomega"
	corev1 "k8s.io/api/core/v1"

	"github.com/plumbline/plumbline/test/environment/process"
)

func TestAPodIsStoppedAsAKubeletDoes(t *testing.T) {
	for _, c := range []struct {
		onSignal string
		grace    *int64
		end      string
	}{
		{"sleep 0.2; exit 7", nil, "exit status 7"},
		{"", new(int64(1)), "signal: killed"},
	} {
		g := NewWithT(t)
		child, err := process.Start(exec.Command("sh", "-c", "trap '"+c.onSignal+"' TERM; echo up; while :; do sleep 0.05; done"), filepath.Join(t.TempDir(), "log"))
		g.Expect(err).NotTo(HaveOccurred())
		t.Cleanup(child.Kill)
		g.Eventually(child.Log, "30s").Should(ContainSubstring("up"))
		d := &Deployment{pod: &corev1.Pod{Spec: corev1.PodSpec{TerminationGracePeriodSeconds: c.grace}}, controller: &Controller{Process: child}}
		d.stop(t.Context())
		g.Expect(child.Final().String()).To(Equal(c.end))
	}
}
