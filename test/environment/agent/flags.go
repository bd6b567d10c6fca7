package agent

import (
	"errors"
	"fmt"
	"maps"
	"os"
	"regexp"
	"slices"
	"strconv"
	"strings"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/util/validation"
	kubeletapis "k8s.io/kubelet/pkg/apis"
)

var (
	// The kubelet takes underscores for dashes, and a value after "=" or a space. A script may escape its quotes.
	kubeletFlag = regexp.MustCompile(`--(node[-_]labels|register[-_]with[-_]taints|max[-_]pods)(?:=|\s+)(?:\\?["'])?((?:\$\([^)]*\)|[^\s"'\\])*)`)
	comment     = regexp.MustCompile(`(?m)^\s*#.*$`)
	// assignment is a shell's NAME=value or PowerShell's $Name = "value", alone on its line.
	assignment = regexp.MustCompile(`(?m)^\s*(?:export\s+|\$)?(\w+) ?= ?["']?([^\s"']*)["']?\s*$`)
)

// expandScript drops a script's comments, and fills in the variables to which it gives plain values.
func expandScript(script string) string {
	script = comment.ReplaceAllString(script, "")
	values := map[string]string{}
	expand := func(text string) string {
		return os.Expand(text, func(name string) string {
			if value, found := values[name]; found {
				return value
			}
			return "${" + name + "}"
		})
	}
	for _, match := range assignment.FindAllStringSubmatch(script, -1) {
		values[match[1]] = expand(match[2])
	}
	return expand(script)
}

// readFlags follows the kubelet: label flags merge, and the last taint flag replaces all other taints. It leaves out an
// item that only running the script would give.
func (k *kubelet) readFlags(commandLine string) {
	for _, match := range kubeletFlag.FindAllStringSubmatch(commandLine, -1) {
		items := slices.DeleteFunc(strings.Split(match[2], ","), func(item string) bool { return item == "" || strings.ContainsAny(item, "$`") })
		switch strings.ReplaceAll(match[1], "_", "-") {
		case "node-labels":
			for _, item := range items {
				key, value, isPair := strings.Cut(item, "=")
				if !isPair {
					k.malformed = append(k.malformed, item)
				}
				k.labels[key] = value
			}
		case "register-with-taints":
			k.taints = nil
			for _, item := range items {
				k.taints = append(k.taints, parseTaint(item))
			}
		default:
			if maxPods, err := strconv.Atoi(match[2]); err == nil {
				k.maxPods = maxPods
			}
		}
	}
}

func parseTaint(text string) corev1.Taint {
	pair, effect, _ := strings.Cut(text, ":")
	key, value, _ := strings.Cut(pair, "=")
	return corev1.Taint{Key: key, Value: value, Effect: corev1.TaintEffect(effect)}
}

// validate returns why a kubelet would exit when given these labels. The API server judges the taints.
func (k *kubelet) validate() error {
	var problems []error
	for _, item := range k.malformed {
		problems = append(problems, fmt.Errorf("--node-labels has %q, which is not key=value", item))
	}
	for _, key := range slices.Sorted(maps.Keys(k.labels)) {
		for _, problem := range append(validation.IsQualifiedName(key), validation.IsValidLabelValue(k.labels[key])...) {
			problems = append(problems, fmt.Errorf("--node-labels has %s=%s: %s", key, k.labels[key], problem))
		}
		if belongsToKubernetes(key) && !kubeletapis.IsKubeletLabel(key) {
			problems = append(problems, fmt.Errorf("--node-labels has %s, which is not among the kubernetes.io and k8s.io labels that a kubelet may set", key))
		}
	}
	return errors.Join(problems...)
}

func belongsToKubernetes(key string) bool {
	domain, _, hasDomain := strings.Cut(key, "/")
	return hasDomain && (strings.HasSuffix("."+domain, ".kubernetes.io") || strings.HasSuffix("."+domain, ".k8s.io"))
}
