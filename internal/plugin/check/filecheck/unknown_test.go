package filecheck_test

import (
	"fmt"
	"os"
	"path/filepath"
	"strings"
	"testing"

	. "github.com/onsi/gomega"
	"github.com/samber/lo"
	"k8s.io/apimachinery/pkg/util/json"

	"github.com/plumbline/plumbline/internal/cluster/instancetypes"
	"github.com/plumbline/plumbline/internal/plugin/check/filecheck"
	"github.com/plumbline/plumbline/internal/plugin/check/findings"
	"github.com/plumbline/plumbline/internal/plugin/manifest"
)

const full = `apiVersion: karpenter.sh/v1
kind: NodePool
metadata: {name: main, annotations: {note: a}}
spec:
  weight: 10
  limits: {cpu: 100, memory: 100Gi}
  disruption:
    consolidationPolicy: WhenEmptyOrUnderutilized
    consolidateAfter: 5m
    budgets: [{nodes: 10%}, {nodes: "0", schedule: 0 9 * * *, duration: 8h, reasons: [Drifted]}]
  template:
    metadata: {labels: {team: a}, annotations: {note: a}}
    spec:
      expireAfter: 720h
      terminationGracePeriod: 1h
      nodeClassRef: {group: karpenter.k8s.aws, kind: EC2NodeClass, name: default}
      taints: [{key: builds, value: a, effect: NoSchedule}]
      startupTaints: [{key: starting, effect: NoExecute}]
      requirements:
      - {key: karpenter.k8s.aws/instance-generation, operator: Gt, values: ["2"]}
      - {key: karpenter.k8s.aws/instance-family, operator: In, values: [m5, c5], minValues: 2}
---
apiVersion: karpenter.k8s.aws/v1
kind: EC2NodeClass
metadata: {name: default, labels: {team: a}}
spec:
  role: nodes
  amiFamily: AL2023
  amiSelectorTerms: [{alias: al2023@latest}]
  subnetSelectorTerms: [{id: subnet-0a}, {tags: {discovery: prod}}]
  securityGroupSelectorTerms: [{tags: {discovery: prod}}, {name: nodes}, {id: sg-0a}]
  capacityReservationSelectorTerms: [{tags: {team: a}, ownerID: "123456789012"}]
  tags: {team: a}
  detailedMonitoring: true
  instanceStorePolicy: RAID0
  metadataOptions: {httpTokens: required, httpPutResponseHopLimit: 1}
  blockDeviceMappings:
  - {deviceName: /dev/xvda, rootVolume: true, ebs: {volumeSize: 100Gi, volumeType: gp3}}
  - {deviceName: /dev/xvdb, ebs: {snapshotID: snap-0a, volumeInitializationRate: 100}}
  kubelet:
    maxPods: 110
    clusterDNS: [10.0.0.10]
    kubeReserved: {cpu: 100m}
    imageGCHighThresholdPercent: 80
    imageGCLowThresholdPercent: 60
    evictionSoft: {memory.available: 5%}
    evictionSoftGracePeriod: {memory.available: 1m}
  userData: echo ready
---
apiVersion: karpenter.k8s.aws/v1
kind: EC2NodeClass
metadata: {name: other}
spec:
  instanceProfile: nodes
  amiSelectorTerms: [{alias: bottlerocket@latest}]
  subnetSelectorTerms: [{tags: {discovery: prod}}]
  securityGroupSelectorTerms: [{id: sg-0a}]
  networkInterfaces:
  - {networkCardIndex: 0, deviceIndex: 0, interfaceType: interface}
  - {networkCardIndex: 0, deviceIndex: 1, interfaceType: efa-only}
`

func TestNoFieldThatIsAVariableGivesAFinding(t *testing.T) {
	objects, dir := lo.Must(manifest.Load([]string{"-"}, strings.NewReader(full))).Objects, t.TempDir()
	NewWithT(t).Expect(objects).To(HaveLen(3))
	// JSON is both HCL and YAML.
	forms := map[string][2]string{
		"a.tf":    {"resource \"kubernetes_manifest\" \"a\" {\n manifest = %s\n}\n", "var.x"},
		"a.tftpl": {"---\n%s\n", "${x}"},
	}
	for _, object := range objects {
		for path, variable := range object.All() {
			if path == "" || path == "kind" {
				continue
			}
			for name, form := range forms {
				content := ""
				for _, o := range objects {
					value := o.Value(func(n *manifest.Node) (any, bool) { return "?", n == variable })
					content += fmt.Sprintf(form[0], strings.NewReplacer(`"?"`, form[1], `":`, `": `).Replace(string(lo.Must(json.Marshal(value)))))
				}
				lo.Must0(os.WriteFile(filepath.Join(dir, name), []byte(content), 0o600))
				input, report := lo.Must(manifest.Load([]string{filepath.Join(dir, name)}, nil)), findings.NewReport([]string{"UnexpandedVariable"})
				filecheck.Run(instancetypes.WithDefaults(t.Context()), input, catalog, true, report)
				if report.Objects != len(objects) || len(report.Findings) > 0 {
					t.Errorf("%s, %s of %s: %d objects, %+v", name, path, object.Name(), report.Objects, report.Findings)
				}
			}
		}
	}
}
