package workloads_test

import (
	"testing"

	. "github.com/onsi/gomega"
	"github.com/samber/lo"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"github.com/plumbline/plumbline/internal/plugin/workloads"
)

func TestBrokenRules(t *testing.T) {
	const pod = "spec.template.spec."
	mount := podSpec(`{containers: [{name: app, volumeMounts: [{name: data, mountPath: /data}]}]}`)
	gpu := func(resources string) client.Object {
		return with(deployment, podSpec(`{containers: [{name: app, resources: `+resources+`}]}`))
	}
	slow := with(deployment, `{spec: {minReadySeconds: 600}}`)
	for name, c := range map[string]struct {
		live, written client.Object
		want          string
	}{
		"valid":                      {nil, deployment, ""},
		"no volume":                  {nil, with(deployment, mount), pod + "containers[0].volumeMounts[0].name"},
		"a volume":                   {nil, with(deployment, mount, podSpec(`{volumes: [{name: data}]}`)), ""},
		"a claim template":           {nil, with(statefulSet, mount, `{spec: {volumeClaimTemplates: [{metadata: {name: data}}]}}`), ""},
		"a stored template":          {with(statefulSet, mount), with(statefulSet, mount), ""},
		"no room to roll":            {nil, with(deployment, `{spec: {strategy: {rollingUpdate: {maxSurge: 0%, maxUnavailable: 0}}}}`), "spec.strategy.rollingUpdate.maxUnavailable"},
		"the default surge":          {nil, with(deployment, `{spec: {strategy: {rollingUpdate: {maxUnavailable: 0}}}}`), ""},
		"a DaemonSet has no surge":   {nil, with(daemonSet, `{spec: {updateStrategy: {rollingUpdate: {maxUnavailable: 0}}}}`), "spec.updateStrategy.rollingUpdate.maxUnavailable"},
		"the default deadline":       {nil, slow, "spec.minReadySeconds"},
		"a longer deadline":          {nil, with(slow, `{spec: {progressDeadlineSeconds: 601}}`), ""},
		"a snapshot has no deadline": {deployment, slow, ""},
		"Exists with a value":        {nil, with(deployment, podSpec(`{tolerations: [{key: a, operator: Exists, value: b}]}`)), pod + "tolerations[0].value"},
		"an ephemeral container":     {nil, with(deployment, podSpec(`{ephemeralContainers: [{name: debug}]}`)), pod + "ephemeralContainers"},
		"a GPU with no limit":        {nil, gpu(`{requests: {nvidia.com/gpu: 1}}`), pod + "containers"},
		"a GPU with a higher limit":  {nil, gpu(`{requests: {nvidia.com/gpu: 1}, limits: {nvidia.com/gpu: 2}}`), pod + "containers"},
		"a GPU with its limit":       {nil, gpu(`{requests: {cpu: 1, nvidia.com/gpu: 1}, limits: {nvidia.com/gpu: 1}}`), ""},
	} {
		fields := lo.Map(workloads.BrokenRules(c.live, c.written, c.written), func(f workloads.Fault, _ int) string { return f.Field })
		NewWithT(t).Expect(fields).To(ConsistOf(lo.Compact([]string{c.want})), name)
	}
}

func TestPodSecurityRefusesOnlyWhatIsSure(t *testing.T) {
	onHost := with(deployment, podSpec(`{hostNetwork: true}`))
	hardened := with(deployment, podSpec(`{securityContext: {runAsNonRoot: true, seccompProfile: {type: RuntimeDefault}}, volumes: [{name: scratch}],
		containers: [{name: app, securityContext: {allowPrivilegeEscalation: false, capabilities: {drop: [ALL]}}}]}`))
	probesHost := with(deployment, podSpec(`{containers: [{name: app, livenessProbe: {tcpSocket: {host: db, port: 80}}}]}`))
	for name, c := range map[string]struct {
		level          string
		live, after    client.Object
		refused, noted bool
	}{
		"privileged":                  {"privileged", nil, onHost, false, false},
		"within the baseline":         {"baseline", nil, deployment, false, false},
		"past the baseline":           {"baseline", onHost, onHost, true, false},
		"a check that is recent":      {"baseline", nil, probesHost, false, true},
		"hardened":                    {"restricted", deployment, hardened, false, false},
		"new and not hardened":        {"restricted", nil, deployment, true, false},
		"no longer hardened":          {"restricted", hardened, deployment, true, false},
		"today's leaves out the same": {"restricted", deployment, deployment, false, true},
	} {
		fault, note := workloads.PodSecurity(map[string]string{"pod-security.kubernetes.io/enforce": c.level}, c.live, c.after)
		NewWithT(t).Expect([]bool{fault != nil, note != ""}).To(Equal([]bool{c.refused, c.noted}), name)
	}
}
