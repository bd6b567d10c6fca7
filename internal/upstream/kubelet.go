package upstream

import (
	"slices"
	"time"

	awsv1 "github.com/aws/karpenter-provider-aws/pkg/apis/v1"
	"github.com/samber/lo"
	"k8s.io/apimachinery/pkg/util/json"
)

// KubeletFields returns a copy of spec.kubelet as it is written, whichever Go type the line has for it.
func KubeletFields(class *awsv1.EC2NodeClass) map[string]any {
	var fields map[string]any
	if encoded, err := json.Marshal(class.Spec.Kubelet); err != nil || json.Unmarshal(encoded, &fields) != nil {
		return nil // Only a value that no API server sent can fail.
	}
	return fields
}

// SetKubeletFields replaces spec.kubelet.
func SetKubeletFields(class *awsv1.EC2NodeClass, fields map[string]any) error {
	encoded, err := json.Marshal(fields)
	if err != nil {
		return err
	}
	class.Spec.Kubelet = nil
	return json.Unmarshal(encoded, &class.Spec.Kubelet)
}

// KubeletGist is spec.kubelet without what the lines hash differently: empty maps and lists, the order of a list, and
// how a duration is spelled. It is "" if nothing is left. An edit that changes it drifts nodes on every line.
func KubeletGist(class *awsv1.EC2NodeClass) string { return gist(KubeletFields(class)) }

func gist(value any) string {
	var parts []string
	switch value := value.(type) {
	case map[string]any:
		parts = lo.FilterMapToSlice(value, func(key string, inner any) (string, bool) { part := gist(inner); return key + "=" + part, part != "" })
	case []any:
		parts = lo.Map(value, func(inner any, _ int) string { return gist(inner) })
	case string:
		if duration, err := time.ParseDuration(value); err == nil {
			value = duration.String()
		}
		parts = []string{value}
	default:
		parts = []string{string(lo.Must(json.Marshal(value)))}
	}
	slices.Sort(parts)
	return lo.Ternary(len(parts) == 0, "", string(lo.Must(json.Marshal(parts))))
}
