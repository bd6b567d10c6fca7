package install_test

import (
	"context"
	"crypto/sha256"
	"debug/elf"
	"fmt"
	"io"
	"log"
	"net/http/httptest"
	"net/url"
	"os"
	"os/exec"
	"path/filepath"
	"regexp"
	"runtime"
	"strings"
	"syscall"

	"github.com/google/go-containerregistry/pkg/registry"
	"github.com/google/go-containerregistry/pkg/v1/mutate"
	"github.com/google/go-containerregistry/pkg/v1/tarball"
	. "github.com/onsi/ginkgo/v2"
	. "github.com/onsi/gomega"
	"github.com/samber/lo"
	"golang.org/x/sys/unix"

	"github.com/plumbline/plumbline/internal/upstream/line"
	. "github.com/plumbline/plumbline/test/environment"
	. "github.com/plumbline/plumbline/test/environment/suite"
)

// These run make for this machine's platform only, so they link the controller and never cross-compile it.
var _ = Describe("The image", Ordered, Parity, func() {
	const version = "VERSION=v9.9.9"
	var dist string

	BeforeAll(func() {
		dist = GinkgoT().TempDir()
		output(makeCommand("image", version, "DIST="+dist))
	})

	It("is the same, byte for byte, when it is built again elsewhere", func() {
		again := GinkgoT().TempDir()
		output(makeCommand("image", version, "DIST="+again))
		sum := func(dir string) [sha256.Size]byte {
			return sha256.Sum256(lo.Must(os.ReadFile(imageIn(dir))))
		}
		Expect(sum(again)).To(Equal(sum(dist)))
	})

	It("passes the official chart's probes and brings up a node", func(ctx context.Context) {
		container := takeDeployment(render(officialChart(), "--set", "settings.clusterName=prod")).Spec.Template.Spec.Containers[0]
		Expect(container.Command).To(BeEmpty())
		cmd, variables := unpack(imageIn(dist), uint32(*container.SecurityContext.RunAsUser))
		// The kubelet fills these in from the container's resources.
		controller, err := Env().StartCommand(ctx, cmd, variables, Variables{"CPU_REQUESTS": "1000", "MEMORY_LIMIT": "1073741824"})
		Expect(err).NotTo(HaveOccurred())
		for _, path := range []string{container.LivenessProbe.HTTPGet.Path, container.ReadinessProbe.HTTPGet.Path} {
			Expect(Fetch(ctx, controller.ProbeURL+path)).To(BeEquivalentTo("ok"))
		}
		const both = `\d+\.\d+\.\d+\+plumbline\.v9\.9\.9`
		Expect(controller.Samples(ctx, "karpenter_build_info")).To(ConsistOf(HaveField("Labels", HaveKeyWithValue("version", MatchRegexp(both)))))
		logFile := fmt.Sprintf("controller-%s.log", lo.Must(url.Parse(controller.MetricsURL)).Port())
		Expect(os.ReadFile(filepath.Join(Env().Dir, logFile))).To(MatchRegexp(`"level":"INFO".*starting Plumbline.*` + both))

		web := Pods("web", 1)
		Create(NodeClass("main"), NodePool("main", "main"), web)
		Expect(FirstWrite(Bound(web)[0]).Labels).To(HaveKey(ZoneIDLabel))
	})

	It("is swapped in and out by the commands that make push prints", func() {
		server := httptest.NewServer(registry.New(registry.Logger(log.New(io.Discard, "", 0))))
		DeferCleanup(server.Close)
		repository := strings.TrimPrefix(server.URL, "http://") + "/controller"
		push := makeCommand("push", version, "DIST="+dist, "REPO="+repository, "IMAGE_PLATFORMS=linux_"+runtime.GOARCH,
			"HELM_RELEASE=swap", "HELM_NAMESPACE=swap", "HELM_CHART="+officialChart())
		push.Env = append(os.Environ(), "DOCKER_CONFIG="+dist)
		Expect(os.WriteFile(filepath.Join(dist, "config.json"), []byte("{}"), 0o600)).To(Succeed())
		printed := strings.ReplaceAll(output(push), "\\\n", "")
		commands := regexp.MustCompile(`(?m)^  helm (.*)$`).FindAllStringSubmatch(printed, -1)
		Expect(commands).To(HaveLen(2))

		stock := installIn("swap", officialChart(), "--set", "settings.clusterName=prod,replicas=3")
		helm(strings.Fields(commands[0][1])...)
		want := stock.Spec.DeepCopy()
		want.Template.Spec.Containers[0].Image = regexp.MustCompile(`Pushed (\S+@sha256:\w{64})`).FindStringSubmatch(printed)[1]
		Expect(&Get(stock).Spec).To(BeComparableTo(want))
		Expect(output(exec.Command(filepath.Join(Env().Paths.Root, "bin", "kubectl-plumbline"), "check", "--swap", "--cache-dir", dist, "--kubeconfig", Env().ControlPlane.Kubeconfig))).
			To(And(ContainSubstring("Deployment swap/swap-karpenter runs Plumbline"), ContainSubstring("Swapping the image: safe")))

		helm(strings.Fields(commands[1][1])...)
		Expect(Get(stock).Spec).To(BeComparableTo(stock.Spec))
	})
})

// imageIn returns where make image leaves this line's image.
func imageIn(dist string) string {
	return filepath.Join(dist, lo.Ternary(line.Built == line.Newest, "", line.Built.Name), "image.tar")
}

// unpack returns the image's entrypoint. With the privilege, it runs as user, in the image's own read-only root.
func unpack(path string, user uint32) (*exec.Cmd, Variables) {
	GinkgoHelper()
	image := lo.Must(tarball.ImageFromPath(path, nil))
	config := lo.Must(image.ConfigFile()).Config
	Expect(config.User).To(HavePrefix(fmt.Sprint(user, ":")))
	root := GinkgoT().TempDir()
	extract := exec.Command("tar", "-x", "-C", root)
	extract.Stdin = mutate.Extract(image)
	output(extract)

	program := lo.Must(elf.Open(filepath.Join(root, config.Entrypoint[0])))
	DeferCleanup(program.Close)
	Expect(program.Progs).NotTo(ContainElement(HaveField("Type", elf.PT_INTERP)), "it must be static")

	// A mount that is attached nowhere goes with its descriptor, so a killed test leaves nothing behind.
	mount, err := unix.OpenTree(unix.AT_FDCWD, root, unix.OPEN_TREE_CLONE|unix.OPEN_TREE_CLOEXEC)
	if err != nil {
		AddReportEntry("Running as the current user, with a writable root", err.Error())
		return exec.Command(filepath.Join(root, config.Entrypoint[0])), nil
	}
	DeferCleanup(unix.Close, mount)
	// In a pod, the service account's token is mounted.
	Expect(os.WriteFile(filepath.Join(root, "kubeconfig"), lo.Must(os.ReadFile(filepath.Join(Env().Dir, "karpenter.kubeconfig"))), 0o644)).To(Succeed())
	Expect(os.Chmod(root, 0o755)).To(Succeed())
	Expect(unix.MountSetattr(mount, "", unix.AT_EMPTY_PATH, &unix.MountAttr{Attr_set: unix.MOUNT_ATTR_RDONLY})).To(Succeed())
	readOnly := fmt.Sprintf("/proc/self/fd/%d", mount)
	Expect(os.Mkdir(readOnly+"/tmp", 0o700)).To(MatchError(syscall.EROFS))

	cmd := exec.Command(config.Entrypoint[0])
	cmd.Dir = config.WorkingDir
	cmd.SysProcAttr = &syscall.SysProcAttr{Chroot: readOnly, Credential: &syscall.Credential{Uid: user, Gid: user}}
	return cmd, Variables{"KUBECONFIG": "/kubeconfig", "HOME": "/"}
}
