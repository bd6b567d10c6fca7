package agent

import (
	"testing"

	. "github.com/onsi/gomega"
	corev1 "k8s.io/api/core/v1"
)

func TestReadUserData(t *testing.T) {
	labels := map[string]string{"a": "1", "b": "2"}
	taints := []corev1.Taint{{Key: "t", Value: "v", Effect: corev1.TaintEffectNoSchedule}}
	for name, userData := range map[string]string{
		"label flags merge and the last taint flag wins": `#!/bin/bash
# --node-labels=commented=out
/etc/eks/bootstrap.sh --kubelet-extra-args '--node-labels="a=1" --register-with-taints=old:NoExecute --node_labels b=2 --register-with-taints="t=v:NoSchedule" --max-pods=29'`,
		"a flag beats a later config file": `Content-Type: multipart/mixed; boundary="//"

--//

{kind: NodeConfig, spec: {kubelet: {flags: ["--register-with-taints=t=v:NoSchedule", "--node-labels=a=1"]}}}
--//

{kind: NodeConfig, spec: {kubelet: {flags: ["--node-labels=b=2"], config: {maxPods: 29, registerWithTaints: [{key: lost, effect: NoSchedule}]}}}}
--//--`,
		"Bottlerocket": `[settings.kubernetes]
max-pods = 29
node-labels = {a = "1", b = "2"}
node-taints = {t = ["v:NoSchedule"]}`,
	} {
		t.Run(name, func(t *testing.T) {
			NewWithT(t).Expect(readUserData(userData)).To(Equal(kubelet{corev1.Linux, labels, taints, 29}))
		})
	}
}
