package eks_test

import (
	"bufio"
	"cmp"
	"fmt"
	"io"
	"log"
	"net/http"
	"net/http/httptest"
	"net/http/httputil"
	"net/url"
	"os/exec"
	"path/filepath"
	"regexp"
	"strings"
	"testing"
	"time"

	. "github.com/onsi/ginkgo/v2"
	. "github.com/onsi/gomega"
	"github.com/onsi/gomega/types"
	"github.com/samber/lo"
	"k8s.io/client-go/rest"
	"k8s.io/client-go/tools/clientcmd"
	clientcmdapi "k8s.io/client-go/tools/clientcmd/api"

	. "github.com/plumbline/plumbline/test/environment"
	. "github.com/plumbline/plumbline/test/environment/suite"
)

func TestEKS(t *testing.T) { Run(t, "EKS") }

const (
	explained = "SchedulingExplained"
	stuck     = "plumbline_pods_stuck"
	soon      = "60s"
)

// A scene is a cluster whose pods and NodeClaims look older than they are, under one of the two controllers.
type scene struct {
	kubeconfig string
	controller *Controller
	plumbline  bool
}

// underBoth runs a spec under the official controller, and under the one that is being tested.
func underBoth(text string, age time.Duration, spec func(scene)) {
	for _, c := range []struct {
		name  string
		label Labels
		start func(...Variables) *Controller
	}{{"the official controller", Parity, StartStock}, {"Plumbline", Ours, Start}} {
		It(text+", under "+c.name, c.label, func() {
			kubeconfig := aged(age)
			spec(scene{kubeconfig, c.start(Variables{"KUBECONFIG": kubeconfig}), c.name == "Plumbline"})
		})
	}
}

var (
	creations = regexp.MustCompile(`("creationTimestamp":")([^"]+)`)
	// A NodeClaim's conditions are left as they are, since Karpenter writes them back.
	creationsAndConditions = regexp.MustCompile(`("(?:creationTimestamp|lastTransitionTime|time)":")([^"]+)`)
)

// aged returns the kubeconfig of a proxy that backdates pods and NodeClaims. The API server lets nobody do that, and
// the specs would otherwise have to wait for minutes.
func aged(age time.Duration) string {
	config := lo.Must(clientcmd.BuildConfigFromFlags("", Env().ControlPlane.Kubeconfig))
	stampsOf := func(r *http.Request) *regexp.Regexp {
		if strings.Contains(r.URL.Path, "/pods") {
			return creationsAndConditions
		}
		if strings.Contains(r.URL.Path, "/nodeclaims") {
			return creations
		}
		return nil
	}
	server := httptest.NewServer(&httputil.ReverseProxy{
		Transport: lo.Must(rest.TransportFor(config)), FlushInterval: -1, ErrorLog: quiet,
		Rewrite: func(r *httputil.ProxyRequest) {
			if r.SetURL(lo.Must(url.Parse(config.Host))); stampsOf(r.In) != nil {
				r.Out.Header.Set("Accept", "application/json")
				r.Out.Header.Del("Accept-Encoding")
			}
		},
		ModifyResponse: func(r *http.Response) error {
			if stamps := stampsOf(r.Request); stamps != nil {
				r.Body = backdated(r.Body, stamps, age)
			}
			return nil
		},
	})
	DeferCleanup(func() { lo.Must0(server.Config.Close()) })
	path := filepath.Join(GinkgoT().TempDir(), "kubeconfig")
	Expect(clientcmd.WriteToFile(clientcmdapi.Config{CurrentContext: "aged",
		Clusters: map[string]*clientcmdapi.Cluster{"aged": {Server: server.URL}},
		Contexts: map[string]*clientcmdapi.Context{"aged": {Cluster: "aged"}}}, path)).To(Succeed())
	return path
}

var quiet = log.New(io.Discard, "", 0)

// backdated goes line by line, as a watch does. A timestamp keeps its length.
func backdated(body io.ReadCloser, stamps *regexp.Regexp, age time.Duration) io.ReadCloser {
	reader, writer := io.Pipe()
	go func() {
		var err error
		for lines := bufio.NewReader(body); err == nil; {
			var line string
			line, err = lines.ReadString('\n')
			_, writeErr := io.WriteString(writer, stamps.ReplaceAllStringFunc(line, func(field string) string {
				parts := stamps.FindStringSubmatch(field)
				return parts[1] + lo.Must(time.Parse(time.RFC3339, parts[2])).Add(-age).Format(time.RFC3339)
			}))
			err = cmp.Or(err, writeErr)
		}
		_ = writer.CloseWithError(cmp.Or(err, body.Close()))
	}()
	return reader
}

// why is for Eventually. It returns the plugin's output, and then its exit code.
func (s scene) why(target string) func() string {
	return func() string {
		cmd := exec.Command(filepath.Join(Env().Paths.Root, "bin", "kubectl-plumbline"), "why", target)
		cmd.Env = []string{"HOME=" + Env().Dir, "KUBECONFIG=" + s.kubeconfig}
		output, _ := cmd.CombinedOutput()
		return fmt.Sprintf("%sexit %d", output, cmd.ProcessState.ExitCode())
	}
}

func containing(parts ...string) types.GomegaMatcher {
	return And(lo.Map(parts, func(part string, _ int) types.GomegaMatcher { return ContainSubstring(part) })...)
}

// expectWhy waits for an answer that has the exit code and all the parts, and returns it.
func (s scene) expectWhy(target string, code int, parts ...string) (answer string) {
	GinkgoHelper()
	Eventually(func() string { answer = s.why(target)(); return answer }, "20s", "1s").Should(And(containing(parts...), HaveSuffix(fmt.Sprint("exit ", code))))
	GinkgoWriter.Printf("$ why %s\n%s\n", target, answer)
	return answer
}

// expectNoAlert shows that the controller's silence is its answer: a pod that comes later, and is Karpenter's to
// serve, is told and counted. events is how many other pods are told something.
func (s scene) expectNoAlert(events int) {
	GinkgoHelper()
	if !s.plumbline {
		return
	}
	Create(Pods("control", 1, Selecting("no-such", "label")))
	Eventually(Messages(explained), soon).Should(ContainElement(ContainSubstring("no-such")))
	Consistently(Metric(s.controller, stuck), "3s").Should(BeEquivalentTo(1))
	Expect(Messages(explained)()).To(HaveLen(events + 1))
}
