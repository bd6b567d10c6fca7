package release_test

import (
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"runtime"
	"strings"
	"testing"

	. "github.com/onsi/gomega"
	"github.com/samber/lo"
	"sigs.k8s.io/yaml"

	"github.com/plumbline/plumbline/test/environment"
	"github.com/plumbline/plumbline/test/tools"
)

type step struct {
	Run string
	Env map[string]string
}

// action prepares the step of action.yml as a runner would. It returns the shell to run it in, and the command.
func (p *published) action(sh shell, ref string, inputs map[string]string) (shell, []string) {
	checkout := sh.t.TempDir()
	sh.run("git", "clone", "--quiet", "--branch", tag, p.repository, checkout)
	var action struct {
		Inputs map[string]struct{ Default string }
		Runs   struct{ Steps []step }
	}
	sh.Expect(yaml.Unmarshal([]byte(read(checkout, "action.yml")), &action)).To(Succeed())
	sh.Expect(action.Runs.Steps).To(HaveLen(1))

	inputs = lo.Assign(map[string]string{"releases-url": p.downloadsURL}, inputs)
	expressions := map[string]string{"${{ github.action_ref }}": ref}
	for name, input := range action.Inputs {
		expressions["${{ inputs."+name+" }}"] = lo.ValueOr(inputs, name, input.Default)
	}
	for name, expression := range action.Runs.Steps[0].Env {
		sh.Expect(expressions).To(HaveKey(expression))
		sh = sh.with(name + "=" + expressions[expression])
	}
	return sh.with("GITHUB_ACTION_PATH="+checkout, "GITHUB_PATH="+filepath.Join(sh.dir, ".path"), "RUNNER_TEMP="+sh.t.TempDir(),
		"RUNNER_OS=Linux", "RUNNER_ARCH="+lo.Ternary(runtime.GOARCH == "amd64", "X64", "ARM64")), []string{"bash", "-ec", action.Runs.Steps[0].Run}
}

// installByAction returns a shell with the plugin on its PATH.
func (p *published) installByAction(sh shell) shell {
	runner, command := p.action(sh, tag, map[string]string{"paths": ""})
	sh.Expect(runner.run(command...)).To(BeEmpty())
	return sh.with(sh.onPath(strings.TrimSpace(read(sh.dir, ".path"))))
}

func (p *published) testAction(t *testing.T) {
	sh := p.shell(t)
	sh.write("good/class.yaml", p.goodClass())
	sh.write("my $(nodes)/class.yaml", p.badClass())
	sh.write("edited/class.yaml", read("..", "..", "..", "examples", "nodeclass.yaml")+"  tags: {owner: platform}\n")
	sh.write("cluster.json.gz", read("..", "..", "..", "examples", "snapshot.json.gz"))
	sh.write("mirror/"+tag+"/checksums.txt", read(p.downloads, tag, "checksums.txt"))
	sh.write("mirror/"+tag+"/"+archive, "cut short")

	type inputs = map[string]string
	const finding = "::error file=my $(nodes)/class.yaml,line=11"
	for _, c := range []struct {
		ref    string
		inputs inputs
		code   int
		output string
	}{
		{tag, nil, 1, finding},
		{tag, inputs{"paths": "good"}, 0, ""},
		{tag, inputs{"paths": "good\n\nmy $(nodes)\n", "sarif-file": "out.sarif"}, 1, finding},
		{tag, inputs{"ignore": "Budget,MalformedID"}, 0, ""},
		{tag, inputs{"paths": "absent", "sarif-file": "empty.sarif"}, 2, "absent"},
		{tag, inputs{"instance-types": "types.json"}, 2, "types.json"},
		{tag, inputs{"paths": "edited", "snapshot": "cluster.json.gz", "plan-file": "plan.md"}, 0, "**Replace**"},
		{tag, inputs{"paths": "good", "snapshot": "absent.json.gz"}, 2, "absent.json.gz"},
		{tag, inputs{"karpenter": "1.14"}, 1, finding},
		{tag, inputs{"karpenter": "0.1"}, 2, "0.1"},
		{"main", nil, 2, `"main" is not a release`},
		{"main", inputs{"version": tag}, 1, finding},
		{"v0.98.0", nil, 2, "Could not download"},
		{tag, inputs{"releases-url": "file://" + sh.dir + "/mirror"}, 2, "does not match checksums.txt"},
	} {
		runner, command := p.action(sh, c.ref, c.inputs)
		sh.Expect(runner.fail(c.code, command...)).To(ContainSubstring(c.output), "%v", c.inputs)
	}
	sh.Expect(read(sh.dir, "plan.md")).To(ContainSubstring("As of the snapshot"))
	sh.Expect(read(sh.dir, "out.sarif")).To(And(ContainSubstring("MalformedID"), ContainSubstring(tag)))
}

// commentStep is the command of the last step of the example workflow.
func commentStep() []string {
	var workflow struct {
		Jobs struct{ Plan struct{ Steps []step } }
	}
	lo.Must0(yaml.Unmarshal([]byte(read("..", "..", "..", "examples", "github", "plan.yaml")), &workflow))
	return []string{"bash", "-ec", lo.Must(lo.Last(workflow.Jobs.Plan.Steps)).Run}
}

func TestThePlanEditsOnlyItsOwnComment(t *testing.T) {
	if _, err := exec.LookPath("jq"); err != nil {
		t.Skip("jq stands in for gh's --jq, and is not installed")
	}
	sh := shell{NewWithT(t), t, t.TempDir(), []string{"PATH=" + os.Getenv("PATH"),
		"PULL_REQUEST=7", "GITHUB_REPOSITORY=o/r", "GITHUB_WORKFLOW=Karpenter", "GITHUB_JOB=plan", "CLUSTER=prod"}}
	sh.write("stubs/kubectl-plumbline", "#!/bin/sh\necho the plan; exit 1")
	sh = sh.with(sh.onPath(filepath.Dir(sh.write("stubs/gh", `#!/bin/sh
if [ "$4" = --jq ]; then jq --raw-output "$5" comments.json; else echo "gh $*"; fi`))))
	comment := func(id int, author, body string) string {
		return fmt.Sprintf(`{"id": %d, "user": {"login": %q}, "body": %q}`, id, author, body)
	}
	const bot = "github-actions[bot]"

	coverage := comment(9, bot, "Coverage is 80%")
	sh.write("comments.json", "["+coverage+"]")
	sh.Expect(sh.run(commentStep()...)).To(Equal("gh pr comment 7 --body-file plan.md\n"))

	posted := read(sh.dir, "plan.md")
	sh.write("comments.json", "["+strings.Join([]string{
		comment(1, "someone", posted), comment(2, bot, strings.Replace(posted, "prod", "staging", 1)), comment(3, bot, posted), coverage}, ",")+"]")
	sh.Expect(sh.run(commentStep()...)).To(Equal("gh api --silent --method PATCH repos/o/r/issues/comments/3 --field body=@plan.md\n"))
}

// testPlanComment runs the last step of the example workflow against a real API server.
func (p *published) testPlanComment(t *testing.T) {
	command := commentStep()
	cluster := lo.Must(environment.New(t.Context(), 0))
	defer cluster.Stop()

	sh := p.installByAction(p.shell(t, "PULL_REQUEST=7", "KUBECONFIG="+cluster.ControlPlane.Kubeconfig))
	sh = sh.with(sh.onPath(filepath.Dir(sh.write("stubs/gh", `#!/bin/sh
[ "$1" = api ] || { echo "gh $*"; cat "$5"; }`))))
	sh.Expect(cluster.Apply(t.Context(), p.goodClass())).To(Succeed())

	sh.write("nodes/class.yaml", p.goodClass()+"  tags: {owner: platform}\n")
	sh.Expect(sh.run(command...)).To(And(ContainSubstring("gh pr comment 7"), ContainSubstring("0 to replace")))
	// A finding is commented on, and a plan that could not be made is not.
	sh.write("nodes/class.yaml", p.goodClass()+"  tagz: {owner: platform}\n")
	sh.Expect(sh.run(command...)).To(And(ContainSubstring("gh pr comment 7"), ContainSubstring("tagz")))
	sh.Expect(os.RemoveAll(filepath.Join(sh.dir, "nodes"))).To(Succeed())
	sh.Expect(sh.fail(1, command...)).NotTo(ContainSubstring("gh pr comment"))
}

func (p *published) testPreCommit(t *testing.T) {
	for _, hook := range []string{"plumbline-check", "plumbline-check-installed"} {
		sh := p.shell(t)
		if hook == "plumbline-check-installed" {
			sh = p.installByAction(sh)
		}
		sh.run("git", "init", "--quiet")
		sh.write(".pre-commit-config.yaml", fmt.Sprintf("repos: [{repo: %q, rev: %s, hooks: [{id: %s, args: [-f, nodes]}]}]", p.repository, tag, hook))
		sh.run(tools.Path("pre-commit"), "install")
		commit := []string{"sh", "-ec", "git add .; git -c user.name=test -c user.email=test@example.com commit --quiet -m change"}

		sh.write("nodes/class.yaml", p.badClass())
		sh.Expect(sh.fail(1, commit...)).To(ContainSubstring("nodes/class.yaml:11: error"))
		sh.write("nodes/class.yaml", p.goodClass())
		sh.Expect(sh.run(commit...)).To(ContainSubstring("Passed"))
		sh.write("other.yaml", "not: kubernetes")
		sh.Expect(sh.run(commit...)).To(ContainSubstring("Passed"))
	}
}
