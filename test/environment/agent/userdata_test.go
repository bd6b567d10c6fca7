package agent

import (
	"encoding/base64"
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
		"a script with variables and escaped quotes": `#!/bin/bash
LABELS="a=1"
export MORE=$LABELS,b=2
TYPE=$(imds instance-type)
echo "KUBELET_ARGS=--node-labels=\"${MORE},type=$TYPE,id=$(imds id)\" --register-with-taints=t=v:NoSchedule --max-pods=29" >/etc/default/kubelet`,
		"a NodeConfig alone": `---
apiVersion: node.eks.aws/v1alpha1
kind: NodeConfig
spec:
  kubelet:
    config: {maxPods: 29, registerWithTaints: [{key: t, value: v, effect: NoSchedule}]}
    flags: ['--node-labels="a=1,b=2"']`,
		"a part in base64": "Content-Type: multipart/mixed; boundary=B\n\n--B\nContent-Transfer-Encoding: base64\n\n" +
			base64.StdEncoding.EncodeToString([]byte("kubelet --node-labels=a=1,b=2 --register-with-taints=t=v:NoSchedule --max-pods 29")) + "\n--B--",
		"Bottlerocket with a taint that is no list": `settings.kubernetes = {max-pods = 29, node-labels = {a = "1", b = "2"}, node-taints = {t = "v:NoSchedule"}}`,
		"Bottlerocket": `[settings.kubernetes]
max-pods = 29
node-labels = {a = "1", b = "2"}
node-taints = {t = ["v:NoSchedule"]}`,
	} {
		t.Run(name, func(t *testing.T) {
			NewWithT(t).Expect(readUserData(userData)).To(Equal(kubelet{os: corev1.Linux, labels: labels, taints: taints, maxPods: 29}))
		})
	}
}

func TestAKubeletRefusesSomeLabels(t *testing.T) {
	for label, refused := range map[string]bool{
		"topology.kubernetes.io/zone=us-east-1a": false,
		"topology.k8s.aws/zone-id=use1-az1":      false,
		"team.node.kubernetes.io/name=web":       false,
		"notkubernetes.io/empty=":                false,
		"node-role.kubernetes.io/worker=":        true,
		"node-restriction.kubernetes.io/a=b":     true,
		"k8s.io/a=b":                             true,
		"no-value":                               true,
		"a=-b":                                   true,
		"a/b/c=d":                                true,
	} {
		k := readUserData("kubelet --node-labels=" + label)
		NewWithT(t).Expect(k.validate() != nil).To(Equal(refused), label)
	}
}
