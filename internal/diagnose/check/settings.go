package check

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"strings"

	awsv1 "github.com/aws/karpenter-provider-aws/pkg/apis/v1"
	"github.com/aws/karpenter-provider-aws/pkg/providers/amifamily/bootstrap"
	"github.com/go-logr/logr"
	"github.com/pelletier/go-toml/v2"
	"github.com/samber/lo"
	corev1 "k8s.io/api/core/v1"
	karpv1 "sigs.k8s.io/karpenter/pkg/apis/v1"
	"sigs.k8s.io/yaml"

	"github.com/plumbline/plumbline/internal/upstream"
)

// kubeletSettings are those in a NodeConfig that Karpenter's own NodeConfig, which comes last, always overwrites.
type kubeletSettings struct {
	MaxPods            any            `json:"maxPods"`
	RegisterWithTaints []corev1.Taint `json:"registerWithTaints"`
}

// parseNodeConfig reads only the fields needed here, so that those which newer images add are no obstacle.
func parseNodeConfig(content, where string) (kubeletSettings, []Finding) {
	var config struct {
		APIVersion, Kind string
		Spec             struct {
			Kubelet struct {
				Config kubeletSettings
				Flags  []string
			}
		}
	}
	if yaml.Unmarshal([]byte(content), &config) != nil {
		return kubeletSettings{}, userDataFinding(Error, UserDataSyntax, where+" is meant as a NodeConfig, but is not valid YAML of that shape.",
			"Check its indentation, and that spec.kubelet.flags is a list of strings.")
	}
	if config.Kind != "NodeConfig" || !strings.HasPrefix(config.APIVersion, "node.eks.aws/") {
		return kubeletSettings{}, userDataFinding(Error, UserDataSyntax,
			where+" reaches nodeadm as a NodeConfig, but lacks that kind and its apiVersion. nodeadm fails on it, and instances never join.",
			"Give it apiVersion: node.eks.aws/v1alpha1 and kind: NodeConfig, or remove it.")
	}
	return config.Spec.Kubelet.Config, nil
}

func nodeConfigSettings(class *awsv1.EC2NodeClass, configs []kubeletSettings, pools []*karpv1.NodePool) []Finding {
	var findings []Finding
	if slices.ContainsFunc(configs, func(c kubeletSettings) bool { return c.MaxPods != nil }) {
		findings = overwrittenMaxPods(class, "maxPods in a NodeConfig")
	}
	var keys []string
	for _, config := range configs {
		keys = append(keys, lo.Map(config.RegisterWithTaints, func(t corev1.Taint, _ int) string { return t.Key })...)
	}
	return append(findings, discardedTaints("registerWithTaints in a NodeConfig", keys, pools)...)
}

func bottlerocketSettings(class *awsv1.EC2NodeClass, pools []*karpv1.NodePool) []Finding {
	// Taints come first, because moving them away also mends those that are of the wrong type.
	var loose struct {
		Settings struct {
			Kubernetes struct {
				NodeTaints map[string]any `toml:"node-taints"`
			}
		}
	}
	_ = toml.Unmarshal([]byte(*class.Spec.UserData), &loose) // upstream's parser reports the error below
	findings := discardedTaints("settings.kubernetes.node-taints", lo.Keys(loose.Settings.Kubernetes.NodeTaints), pools)

	// Upstream logs the lines that it does not know, which are not for our log.
	config, err := bootstrap.NewBottlerocketConfig(logr.NewContext(context.Background(), logr.Discard()), class.Spec.UserData)
	if err != nil && len(findings) > 0 {
		return findings
	} else if err != nil {
		where := "spec.userData"
		if located, ok := errors.AsType[*toml.DecodeError](err); ok {
			line, _ := located.Position()
			where = fmt.Sprintf("Line %d of spec.userData", line)
		}
		return userDataFinding(Error, UserDataSyntax, where+" is not valid as Bottlerocket's TOML settings, so Karpenter can launch no node from this class.",
			"Correct its syntax, or the type of its value. Strings need quotes, a table may be opened only once, and each taint takes a list.")
	}
	if config.Settings.Kubernetes.MaxPods != nil {
		findings = append(findings, overwrittenMaxPods(class, "settings.kubernetes.max-pods")...)
	}
	if line := firstDroppedSetting(*class.Spec.UserData); line > 0 {
		findings = append(findings, userDataFinding(Note, SettingDiscarded,
			fmt.Sprintf("Line %d of spec.userData has a setting that Karpenter does not know, and leaves out of what nodes get.", line),
			"Check its spelling and its table. Karpenter keeps only what is under [settings], and of [settings.kubernetes] only the keys that it knows.")...)
	}
	return findings
}

// firstDroppedSetting returns the line of the first key that upstream loses when it writes the settings out again, or 0.
func firstDroppedSetting(data string) int {
	var kept struct {
		Settings bootstrap.BottlerocketSettings `toml:"settings"`
	}
	unknown, ok := errors.AsType[*toml.StrictMissingError](toml.NewDecoder(strings.NewReader(data)).DisallowUnknownFields().Decode(&kept))
	if !ok {
		return 0
	}
	for _, err := range unknown.Errors {
		if key := err.Key(); len(key) > 0 && key[0] != "settings" || len(key) > 2 && key[1] == "kubernetes" {
			line, _ := err.Position()
			return line
		}
	}
	return 0
}

func overwrittenMaxPods(class *awsv1.EC2NodeClass, setting string) []Finding {
	if _, set := upstream.KubeletFields(class)["maxPods"]; set {
		return nil
	}
	return userDataFinding(Note, SettingDiscarded, fmt.Sprintf("spec.userData sets %s, which Karpenter overwrites with its own figure for the instance type.", setting),
		"Set spec.kubelet.maxPods instead, which the scheduler reads too.")
}

// discardedTaints counts the taint keys in user data that some pool does not declare itself.
func discardedTaints(setting string, keys []string, pools []*karpv1.NodePool) []Finding {
	lost := lo.CountBy(lo.Uniq(keys), func(key string) bool {
		declared := len(pools) > 0 && lo.EveryBy(pools, func(pool *karpv1.NodePool) bool {
			spec := pool.Spec.Template.Spec
			return slices.ContainsFunc(slices.Concat(spec.Taints, spec.StartupTaints), func(t corev1.Taint) bool { return t.Key == key })
		})
		return !declared && key != karpv1.UnregisteredTaintKey
	})
	if lost == 0 {
		return nil
	}
	return userDataFinding(Error, TaintsDiscarded,
		fmt.Sprintf("spec.userData sets %s, which Karpenter replaces with the NodePool's taints. Taints that nodes will not get: %d.", setting, lost),
		"Move them to the NodePool's spec.template.spec.taints or startupTaints.")
}
