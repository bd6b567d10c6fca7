package nodetemplate

import (
	"context"
	"encoding/base64"
	"errors"
	"fmt"
	"io"
	"mime"
	"slices"
	"strings"

	awsv1 "github.com/aws/karpenter-provider-aws/pkg/apis/v1"
	"github.com/aws/karpenter-provider-aws/pkg/providers/amifamily/bootstrap"
	archive "github.com/aws/karpenter-provider-aws/pkg/providers/amifamily/bootstrap/mime"
	"github.com/kballard/go-shellquote"
	"github.com/samber/lo"
	"github.com/spf13/pflag"
	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/util/validation"
	cliflag "k8s.io/component-base/cli/flag"
	karpv1 "sigs.k8s.io/karpenter/pkg/apis/v1"
	"sigs.k8s.io/yaml"

	"github.com/plumbline/plumbline/internal/upstream"
)

const taintsFlag = "register-with-taints"

// These errors end up in events, so they say where the fault is and never quote the user data.
var (
	errArchive = errors.New("spec.userData is not a valid MIME archive")
	errFlags   = errors.New("the kubelet flags in spec.userData have an unclosed quote, or a flag with no value")
)

// SuppressedTaints returns the pool's taints and startup taints that the official controller does not get onto a node,
// because the class's AL2023 user data passes its own --register-with-taints. The error means user data that cannot be read.
func SuppressedTaints(class *awsv1.EC2NodeClass, pool *karpv1.NodePool) ([]corev1.Taint, error) {
	data, err := readUserData(class)
	if err != nil || !data.hasFlag {
		return nil, err
	}
	return data.lacks(slices.Concat(pool.Spec.Template.Spec.Taints, pool.Spec.Template.Spec.StartupTaints)), nil
}

// MergeUserData returns user data with which the claim's node registers with both the user's taints and Karpenter's,
// or "" if the class's own will do. The kubelet obeys only the last --register-with-taints, so the user's
// parts are kept as they are and one is added after them. On the same key and effect, the pool's value wins.
func MergeUserData(class *awsv1.EC2NodeClass, claim *karpv1.NodeClaim) (string, error) {
	data, err := readUserData(class)
	if err != nil || !data.hasFlag {
		return "", err
	}
	missing := data.lacks(slices.Concat(claim.Spec.Taints, claim.Spec.StartupTaints, []corev1.Taint{karpv1.UnregisteredNoExecuteTaint}))
	if len(missing) == 0 {
		return "", nil
	}
	taints := data.taints
	for _, taint := range missing {
		if !validTaint(taint) {
			return "", fmt.Errorf("the pool's taint %q is not valid", taint.ToString())
		}
		taints = setTaint(taints, taint)
	}
	config := nodeConfig{APIVersion: "node.eks.aws/v1alpha1", Kind: "NodeConfig"}
	config.Spec.Kubelet.Flags = []string{"--" + taintsFlag + "=" + strings.Join(lo.Map(taints, func(t corev1.Taint, _ int) string { return t.ToString() }), ",")}
	part, err := yaml.Marshal(config)
	if err != nil {
		return "", fmt.Errorf("encoding a NodeConfig: %w", err)
	}
	return decode(append(data.parts, archive.Entry{ContentType: archive.ContentTypeNodeConfig, Content: string(part)}).Serialize())
}

// nodeConfig has only the fields needed here, so that those which newer AMIs add are no obstacle.
type nodeConfig struct {
	APIVersion string `json:"apiVersion"`
	Kind       string `json:"kind"`
	Spec       struct {
		Kubelet struct {
			Flags []string `json:"flags"`
		} `json:"kubelet"`
	} `json:"spec"`
}

type userData struct {
	parts   archive.Archive
	hasFlag bool
	// taints are those of the last flag.
	taints []corev1.Taint
}

func (u userData) lacks(taints []corev1.Taint) []corev1.Taint {
	return lo.Reject(taints, func(taint corev1.Taint, _ int) bool {
		i := indexOfTaint(u.taints, taintName(taint))
		return i >= 0 && u.taints[i].Value == taint.Value
	})
}

func readUserData(class *awsv1.EC2NodeClass) (userData, error) {
	if class.AMIFamily() != awsv1.AMIFamilyAL2023 || lo.FromPtr(class.Spec.UserData) == "" {
		return userData{}, nil
	}
	parts, err := split(class.Spec.UserData)
	if err != nil {
		return userData{}, errArchive
	}
	var flags []string
	for i, part := range parts {
		if mediaType, _, _ := mime.ParseMediaType(string(part.ContentType)); mediaType != string(archive.ContentTypeNodeConfig) {
			continue
		}
		var config nodeConfig
		if yaml.Unmarshal([]byte(part.Content), &config) != nil {
			return userData{}, fmt.Errorf("part %d of spec.userData is not a valid NodeConfig", i+1)
		}
		flags = append(flags, config.Spec.Kubelet.Flags...)
	}
	value, given, err := lastTaintsFlag(flags)
	if err != nil || !given {
		return userData{}, err
	}
	taints, err := parseTaints(value)
	return userData{parts: parts, hasFlag: true, taints: taints}, err
}

// split has Karpenter render the user data and drops the part that it appends, so that what counts as
// an archive, a NodeConfig or a script is Karpenter's decision.
func split(text *string) (archive.Archive, error) {
	renderer := bootstrap.Nodeadm{Options: bootstrap.Options{ClusterCIDR: new("unused"), KubeletConfig: &upstream.KubeletSettings{}, CustomUserData: text}}
	rendered, err := decode(renderer.Script(context.Background()))
	if err != nil {
		return nil, err
	}
	parts, err := archive.NewArchive(rendered)
	return lo.DropRight(parts, 1), err
}

func decode(encoded string, err error) (string, error) {
	if err != nil {
		return "", err
	}
	text, err := base64.StdEncoding.DecodeString(encoded)
	return string(text), err
}

// lastTaintsFlag follows the flags to the kubelet: nodeadm joins them with spaces, systemd splits
// the result into words and removes quotes, and pflag reads those, taking underscores for hyphens.
func lastTaintsFlag(flags []string) (value string, given bool, err error) {
	words, err := shellquote.Split(strings.Join(flags, " "))
	if err != nil {
		return "", false, errFlags
	}
	parser := pflag.NewFlagSet("kubelet", pflag.ContinueOnError)
	parser.SetOutput(io.Discard)
	parser.SetNormalizeFunc(cliflag.WordSepNormalizeFunc)
	parser.ParseErrorsAllowlist.UnknownFlags = true
	parser.StringVar(&value, taintsFlag, "", "")
	if parser.Parse(words) != nil {
		return "", false, errFlags
	}
	return value, parser.Changed(taintsFlag), nil
}

func parseTaints(value string) ([]corev1.Taint, error) {
	if value == "" {
		return nil, nil
	}
	var taints []corev1.Taint
	for i, spec := range strings.Split(value, ",") {
		if strings.HasSuffix(spec, "-") {
			// The kubelet accepts kubectl's spelling of a removal, and ignores it.
			continue
		}
		pair, effect, _ := strings.Cut(spec, ":")
		key, taintValue, _ := strings.Cut(pair, "=")
		taint := corev1.Taint{Key: key, Value: taintValue, Effect: corev1.TaintEffect(effect)}
		if !validTaint(taint) || indexOfTaint(taints, taintName(taint)) >= 0 {
			return nil, fmt.Errorf("taint %d of --%s in spec.userData is repeated, or is not key[=value]:Effect", i+1, taintsFlag)
		}
		taints = append(taints, taint)
	}
	return taints, nil
}

func validTaint(taint corev1.Taint) bool {
	effects := []corev1.TaintEffect{corev1.TaintEffectNoSchedule, corev1.TaintEffectPreferNoSchedule, corev1.TaintEffectNoExecute}
	return slices.Contains(effects, taint.Effect) && len(validation.IsQualifiedName(taint.Key)) == 0 && len(validation.IsValidLabelValue(taint.Value)) == 0
}
