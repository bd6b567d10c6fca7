package install_test

import (
	"os"
	"os/exec"
	"path/filepath"

	. "github.com/onsi/ginkgo/v2"
	. "github.com/onsi/gomega"

	. "github.com/plumbline/plumbline/test/environment/suite"
)

var _ = Describe("make install", Parity, func() {
	It("puts a plugin on the PATH that works, and completes, outside the checkout", func() {
		bin := GinkgoT().TempDir()
		install := makeCommand("install")
		install.Env = append(os.Environ(), "GOBIN="+bin, "PATH="+bin+":"+os.Getenv("PATH"))
		Expect(output(install)).To(Equal("Installed " + bin + "/kubectl-plumbline\n"))

		kubectl := func(args ...string) string {
			cmd := exec.Command(filepath.Join(Env().Paths.Kubernetes, "kubectl"), args...)
			cmd.Dir, cmd.Env = bin, []string{"PATH=" + bin, "HOME=" + bin, "KUBECONFIG=" + Env().ControlPlane.Kubeconfig}
			return output(cmd)
		}
		example := filepath.Join(Env().Paths.Provider, "examples", "v1", "spot.yaml")
		Expect(kubectl("plumbline", "check", "-f", example)).To(ContainSubstring("Checked 2 Karpenter objects: 0 errors"))
		Expect(kubectl("__complete", "plumbline", "zo")).To(ContainSubstring("zones\tList"))
	})
})
