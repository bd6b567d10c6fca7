package filecheck_test

import (
	"regexp"
	"strings"
	"testing"
)

func TestAHintPointsToWhereTheFieldBelongs(t *testing.T) {
	edits := map[string]edit{}
	for _, c := range []struct{ old, replacement, hint string }{
		{"weight: 10", "kubeletConfiguration: {}", "EC2NodeClass's spec.kubelet in v1."},
		{"weight: 10", "disruption: {consolidateAfter: 1m, expireAfter: 1h}", "Move it to spec.template.spec.expireAfter."},
		{"weight: 10", "ttlSecondsAfterEmpty: 30", "spec.disruption.consolidateAfter"},
		{"weight: 10", "disruption: {consolidateAfter: 1m, consolidationPolicy: WhenUnderutilized}", "Write WhenEmptyOrUnderutilized"},
		{"weight: 10", "budgets: []", "Move it to spec.disruption.budgets."},
		{"weight: 10", "disruption: {consolidateAfter: 1m, nodes: 10%}", "Move it to spec.disruption.budgets[].nodes."},
		{"weight: 10", "requirement: []", "Write it as spec.template.spec.requirements."},
		{"weight: 10", "name: main", "Check its spelling"},
		{"{cpu: 100}", "{resources: {cpu: 100}}", "Move its entries up to spec.limits"},
		{"{cpu: 100}", "{cpu: 100, disruption: {}}", "Move it to spec.disruption."},
		{"expireAfter: 720h", "limits: {}", "Move it to spec.limits."},
		{"expireAfter: 720h", "annotations: {}", "Move it to spec.template.metadata.annotations."},
		{"expireAfter: 720h", "userData: x", "Move it to the EC2NodeClass's spec.userData."},
		{"expireAfter: 720h", "tags: {}", "Move it to the EC2NodeClass's spec.tags."},
		{"expireAfter: 720h", "maxPods: 10", "Move it to the EC2NodeClass's spec.kubelet.maxPods."},
		{"expireAfter: 720h", "volumeSize: 1Gi", "EC2NodeClass's spec.blockDeviceMappings[].ebs.volumeSize."},
		{"name: default}", "name: default, apiVersion: x}", "group: karpenter.k8s.aws"},
		{"effect: NoSchedule", "effect: NoSchedule, operator: Exists", "The fields here are effect, key, timeAdded, value."},
		{"effect: NoSchedule", "effect: NoSchedule, values: [a]", "Write value."},
		{"kubelet: {maxPods: 110}", "maxPods: 110", "Move it to spec.kubelet.maxPods."},
		{"kubelet: {maxPods: 110}", "requirements: []", "Move it to the NodePool's spec.template.spec.requirements."},
		{"kubelet: {maxPods: 110}", "amiSelector: {}", "Write amiSelectorTerms"},
		{"kubelet: {maxPods: 110}", "httpTokens: required", "Move it to spec.metadataOptions.httpTokens."},
		{"kubelet: {maxPods: 110}", "blockDeviceMappings: [{deviceName: a, volumeSize: 1Gi}]", "Move it to spec.blockDeviceMappings[].ebs.volumeSize."},
		{"{id: subnet-0a}", "{id: subnet-0a, karpenter.sh/discovery: a}", "Indent it under tags."},
		{"{id: subnet-0a}", "{id: subnet-0a, name: a}", "The fields here are id, tags."},
		{"{alias: al2023@latest}", "{alias: al2023@latest, amiFamily: AL2023}", "Move it to spec.amiFamily."},
	} {
		edits[c.replacement] = with(c.old, c.replacement).gives(`\d+ \w+ .*` + regexp.QuoteMeta(c.hint))
	}
	run(t, edits)
}

func TestAPlaceholderIsANoteAndHidesNothingBesideIt(t *testing.T) {
	edits := map[string]edit{
		"a constant is no placeholder": with("NoSchedule", "NO_SCHEDULE").gives(`14 Invalid`),
		"capitals in a label":          with("team: a", "NODE_TYPE: BUILD_ID"),
		"in one of our annotations":    with("  name: default", "  name: default\n  annotations: {plumbline/zone-ids: 'use1-az2,<B>'}").gives(`24 UnexpandedVariable`),
		"in a budget":                  with("weight: 10", `disruption: {consolidateAfter: 1m, budgets: [{nodes: "${N}"}, {nodes: 50%}]}`).gives(`6 UnexpandedVariable`),
		"in a NodeConfig":              with("role: nodes", "role: nodes\n  userData: |\n    kind: NodeConfig\n    spec: {{ .spec }}"),
		"for the kind":                 with("kind: NodePool", "kind: {{ .kind }}").gives(`2 NotChecked`),
		"for the spec":                 with(clean, "apiVersion: karpenter.sh/v1\nkind: NodePool\nmetadata: {name: a}\nspec:\n  {{- toYaml . | nindent 2 }}").gives(`4 UnexpandedVariable`),
		"for a key":                    with("team: a", "{{ .key }}: a", "weight: 10", "<EXTRA>: 1").gives(`\d+ UnexpandedVariable`),
		"with a condition":             with("  weight: 10", "{{- if .weight }}\n  weight: 10\n{{- end }}").gives(`6 NotChecked .*helm template`),
	}
	for _, form := range []string{"{{ .zone }}", "<<ZONE>>", "<zone>", "$(ZONE)", "$zone", "__ZONE__", "%ZONE%", `"{zone}"`, "REPLACE_ME", "ZONE_ID", "use1-XXXX"} {
		edits[form] = with("use1-az1", form, "weight: 10", "weight: 101").gives(`6 Invalid`, `17 UnexpandedVariable`)
	}
	run(t, edits)
}

func TestAnObjectThatIsTooLargeIsRefusedBeforeItsEntriesAreJudged(t *testing.T) {
	run(t, map[string]edit{
		"requirements": with("      requirements:\n", "      requirements:\n"+strings.Repeat("        - {key: a, operator: Bad}\n", 5000)).
			gives(`15 Invalid spec.template.spec.requirements has too many entries, 5003: it must have at most 100 items`),
		"a list with no limit": with("[linux]", "["+strings.Repeat("1,", 20_000)+"]").gives(`1 NotChecked It has 200\d\d values`),
	})
}

func TestNeighbouringObjects(t *testing.T) {
	const storage = "---\nkind: StorageClass\nprovisioner: ebs.csi.aws.com\nvolumeBindingMode: WaitForFirstConsumer\n" +
		"allowedTopologies: [{matchLabelExpressions: [{key: topology.k8s.aws/zone-id, values: [use1-az1]}]}]\n---\n"
	storageWith := func(old, replacement string) edit {
		return with("---\n", strings.Replace(storage, old, replacement, 1))
	}
	run(t, map[string]edit{
		"two of one name":               with("---\n", "---\n"+strings.Split(clean, "---\n")[0]+"---\n").gives(`23 Duplicate The NodePool at line 1`),
		"a class of a series":           with("name: default}", "name: default2}").gives(`13 NodeClassRef .*No pool here uses "default". Correct the name`),
		"an AZ ID that the class drops": with("  name: default", "  name: default\n  annotations: {plumbline/zone-ids: use1-az2}").gives(`17 ZoneWithoutSubnet`),
		"storage by AZ ID":              storageWith("", "").gives(`23 StorageTopology .*cannot provision`),
		"an AZ ID for a name":           storageWith("k8s.aws/zone-id", "ebs.csi.aws.com/zone").gives(`23 StorageTopology .*holds zone names`),
		"storage bound at once":         storageWith("WaitForFirstConsumer", "Immediate"),
		"another driver":                storageWith("ebs", "efs"),
	})
}
