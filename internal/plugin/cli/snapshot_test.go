package cli

import (
	"bytes"
	"compress/gzip"
	"encoding/json"
	"fmt"
	"io"
	"os"
	"path/filepath"
	"regexp"
	"slices"
	"strings"
	"testing"

	awsv1 "github.com/aws/karpenter-provider-aws/pkg/apis/v1"
	. "github.com/onsi/gomega"
	"github.com/samber/lo"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"github.com/plumbline/plumbline/internal/cluster/snapshot"
	"github.com/plumbline/plumbline/internal/plugin/whynode/fleettest"
)

// passing matches the times that two runs may see differently.
var passing = regexp.MustCompile(`\b(\d+m)?\d+s\b( ago)?|\b\d+m\b ago`)

func expectTheSameFromASnapshot(t *testing.T, reader client.Reader, live result, stdin string, args []string) {
	t.Helper()
	file := filepath.Join(t.TempDir(), "cluster.json.gz")
	if saved := executeOnce(t, reader, "", "snapshot", file); saved.Code != exitClean || strings.Contains(saved.Stderr, "could not be listed") {
		return
	}
	stored := executeOnce(t, nil, stdin, append(slices.Clip(args), "--from", file)...)
	g := NewWithT(t)
	g.Expect(stored.Code).To(Equal(live.Code), "from a snapshot: %v: %s", args, stored.Stderr)
	g.Expect(comparable(stored.Stdout)).To(BeComparableTo(comparable(live.Stdout)), "from a snapshot: %v", args)
}

// comparable leaves out what a snapshot is documented to answer otherwise.
func comparable(output string) any {
	output = passing.ReplaceAllString(regexp.MustCompile(`\nAs of the snapshot.*\n`).ReplaceAllString(output, ""), "TIME")
	var document any
	if json.Unmarshal([]byte(output), &document) != nil {
		return strings.Split(output, "\n")
	}
	var dropLossy func(any)
	dropLossy = func(value any) {
		fields, _ := value.(map[string]any)
		if patches := fmt.Sprint(fields["patches"]); strings.Contains(patches, "ontainers:") || strings.Contains(patches, "volumes:") {
			delete(fields, "patches")
		}
		items, _ := value.([]any)
		lo.ForEach(append(lo.Values(fields), items...), func(inner any, _ int) { dropLossy(inner) })
	}
	dropLossy(document)
	return document
}

func gzipped(content []byte) []byte {
	var packed bytes.Buffer
	packer := lo.Must(gzip.NewWriterLevel(&packed, gzip.BestSpeed))
	lo.Must(packer.Write(content))
	lo.Must0(packer.Close())
	return packed.Bytes()
}

func TestASnapshotIsWrittenWholeAndForItsOwner(t *testing.T) {
	g, dir, reader := NewWithT(t), t.TempDir(), fleettest.Large(20).Reader()
	file := filepath.Join(dir, "cluster.json.gz")
	g.Expect(os.WriteFile(file, []byte("earlier"), 0o644)).To(Succeed())
	g.Expect(executeOnce(t, nil, "", "snapshot", file).Code).To(Equal(exitFailed))
	g.Expect(os.ReadFile(file)).To(BeEquivalentTo("earlier"))

	g.Expect(executeOnce(t, reader, "", "snapshot", file).Stdout).To(HavePrefix("Saved 20 nodes"))
	g.Expect(lo.Must(os.Stat(file)).Mode().Perm()).To(BeEquivalentTo(0o600))
	g.Expect(executeOnce(t, reader, "", "snapshot", dir).Stderr).To(ContainSubstring("not a regular file"))
	g.Expect(os.ReadDir(dir)).To(HaveLen(1))
}

func TestABadSnapshotIsRefused(t *testing.T) {
	file := filepath.Join(t.TempDir(), "cluster.json.gz")
	executeOnce(t, fleettest.Large(20).Reader(), "", "snapshot", file)
	packed := lo.Must(os.ReadFile(file))
	plain := lo.Must(io.ReadAll(lo.Must(gzip.NewReader(bytes.NewReader(packed)))))
	edited := func(from, to string) []byte { return gzipped(bytes.Replace(plain, []byte(from), []byte(to), 1)) }
	for name, c := range map[string]struct {
		content []byte
		want    string
	}{
		"unpacked":          {plain, ""},
		"saved with a mark": {append([]byte("\ufeff"), plain...), ""},
		"empty":             {nil, "not a snapshot"},
		"a manifest":        {[]byte(strings.Repeat("kind: NodePool\n", 9)), "not a snapshot"},
		"cut short":         {packed[:len(packed)-9], "cut short"},
		"cut, and unpacked": {plain[:len(plain)/2], "damaged"},
		"newer":             {edited(`"version":2`, `"version":3,"taken":7`), "version 3 of the format"},
		"a wrong type":      {edited(`"containers":[`, `"containers":7,"x":[`), "damaged"},
		"a missing kind":    {edited(`"Pod":`, `"Pots":`), "no list of the kind Pod"},
		"many objects":      {edited(`"Pod":[`, `"Pod":[`+strings.Repeat("{},", 500_000)), "too large"},
		"many nested":       {edited(`"containers":[`, `"containers":[`+strings.Repeat("{},", 8_000_000)), "too large"},
	} {
		g := NewWithT(t)
		g.Expect(os.WriteFile(file, c.content, 0o600)).To(Succeed())
		got := executeOnce(t, nil, "", "zones", "--from", file)
		g.Expect(got.Code).To(Equal(lo.Ternary(c.want == "", exitClean, exitFailed)), name+": "+got.Stderr)
		g.Expect(got.Stderr).To(ContainSubstring(c.want), name)
	}
	NewWithT(t).Expect(executeOnce(t, fleettest.Large(20).Reader(), "", "zones", "--from", "").Code).To(Equal(exitFailed), "a variable that is not set")
}

func TestPlanTellsUserDataApartWithoutHavingIt(t *testing.T) {
	const script = "#!/bin/bash\nlogin hunter2\n"
	f := fleettest.New(fleettest.Catalog())
	f.EditClass(func(spec *awsv1.EC2NodeClassSpec) {
		spec.UserData, spec.AMIFamily = new(script), nil
		spec.SubnetSelectorTerms, spec.SecurityGroupSelectorTerms = []awsv1.SubnetSelectorTerm{{ID: "subnet-0"}}, []awsv1.SecurityGroupSelectorTerm{{ID: "sg-1"}}
		spec.MetadataOptions = &awsv1.MetadataOptions{HTTPEndpoint: new("enabled"), HTTPProtocolIPv6: new("disabled"), HTTPPutResponseHopLimit: new(int64(1)), HTTPTokens: new("required")}
	})
	f.Node(f.Pool("main"), "a", "m5.large", fleettest.Zones[0])
	for userData, want := range map[string]string{
		script: "0 to replace", script + "\n": "spec.userData differs only in whitespace", strings.Replace(script, "2", "3", 1): "spec.userData differs\n",
	} {
		class := snapshot.Content(f.Class)
		class["metadata"], class["spec"].(map[string]any)["userData"] = map[string]any{"name": "main"}, userData
		got := execute(t, f.Reader(), string(lo.Must(json.Marshal(class))), "plan", "-f", "-")
		NewWithT(t).Expect(got.Stdout).To(And(ContainSubstring(want), ContainSubstring(lo.Ternary(userData == script, "1 kept", "1 to replace"))), got.Stderr)
	}
}
