package cli

import (
	"encoding/json"
	"slices"
	"strings"
	"testing"

	. "github.com/onsi/gomega"
	"github.com/spf13/cobra"
	"k8s.io/cli-runtime/pkg/genericiooptions"
	"sigs.k8s.io/controller-runtime/pkg/client"
)

type result struct {
	Code           int
	Stdout, Stderr string
}

// execute runs a command line against reader. With a nil reader there is no cluster.
// An answer from a cluster that can be read whole must also come from a snapshot of it.
func execute(t *testing.T, reader client.Reader, stdin string, args ...string) result {
	t.Helper()
	live := executeOnce(t, reader, stdin, args...)
	if reader != nil && live.Code != exitFailed && (args[0] != "check" || !slices.Contains(args, "-f")) && slices.Contains([]string{"why", "plan", "check", "zones"}, args[0]) {
		expectTheSameFromASnapshot(t, reader, live, stdin, args)
	}
	return live
}

func executeOnce(t *testing.T, reader client.Reader, stdin string, args ...string) result {
	t.Helper()
	t.Setenv("KUBECONFIG", t.TempDir()+"/absent")
	streams, in, out, errOut := genericiooptions.NewTestIOStreams()
	in.WriteString(stdin)
	a := newApp(streams)
	a.reader = reader
	code := a.run(t.Context(), args)
	// Cobra keeps flags in a global for their completions, and through them every app with its instance types.
	a.picture = nil
	return result{code, out.String(), errOut.String()}
}

func TestVersionNamesPlumblineAndUpstream(t *testing.T) {
	g := NewWithT(t)
	g.Expect(execute(t, nil, "", "version").Stdout).To(MatchRegexp(`Plumbline: +dev\nKarpenter for AWS: +v1\.`))
	var document map[string]string
	g.Expect(json.Unmarshal([]byte(execute(t, nil, "", "version", "-o", "json").Stdout), &document)).To(Succeed())
	g.Expect(document).To(And(HaveKeyWithValue("apiVersion", "plumbline/v1"), HaveKeyWithValue("karpenterCore", HavePrefix("v1."))))
}

func TestMisuseExitsTwoAndNamesTheCause(t *testing.T) {
	for args, want := range map[string]string{
		"version -o yaml": "use text or json",
		"verison":         "Did you mean this? version",
		"version --\x1bx": `unknown flag: --\x1bx; see 'kubectl plumbline version --help'`,
	} {
		NewWithT(t).Expect(execute(t, nil, "", strings.Split(args, " ")...)).To(And(
			HaveField("Code", exitFailed), HaveField("Stdout", ""), HaveField("Stderr", ContainSubstring(want))))
	}
}

func TestACommandAcceptsOnlyTheFormatsThatItOffers(t *testing.T) {
	for args, want := range map[string]string{
		"extra -o markdown":   "",
		"-o markdown extra":   "",
		"extra -o sarif":      "use text, json or markdown",
		"version -o markdown": "use text or json",
	} {
		g, a := NewWithT(t), newApp(genericiooptions.NewTestIOStreamsDiscard())
		root, extra := a.rootCommand(), &cobra.Command{Use: "extra", Run: func(*cobra.Command, []string) {}}
		a.offerFormats(extra, formatMarkdown)
		root.AddCommand(extra)
		root.SetArgs(strings.Fields(args))
		if err := root.Execute(); want != "" {
			g.Expect(err).To(MatchError(ContainSubstring(want)), args)
		} else {
			g.Expect(a.output, err).To(Equal(formatMarkdown), args)
		}
	}
}

func TestALinkNamedForKubectlCompletes(t *testing.T) {
	streams, _, out, _ := genericiooptions.NewTestIOStreams()
	Run(t.Context(), []string{"/bin/" + completerName, "version", "-o", ""}, streams)
	NewWithT(t).Expect(out.String()).To(HavePrefix("text\njson\n"))
}

func TestOutputHoldsNoRawControlCharacters(t *testing.T) {
	g := NewWithT(t)
	streams, _, out, _ := genericiooptions.NewTestIOStreams()
	a := newApp(streams)
	g.Expect(a.printJSON("\x1b\u009b\u202e")).To(Succeed())
	g.Expect(a.printTable([][]string{{"a\tb", a.paint(red, "\x1b")}})).To(Succeed())
	g.Expect(out.String()).To(Equal(`"\u001b\u009b\u202e"` + "\n" + `a\tb   \x1b` + "\n"))
}
