package agent

import (
	"io"
	"mime"
	"mime/multipart"
	"net/mail"
	"regexp"
	"strconv"
	"strings"

	"github.com/pelletier/go-toml/v2"
	corev1 "k8s.io/api/core/v1"
	"sigs.k8s.io/yaml"
)

// kubelet is what user data tells the kubelet.
type kubelet struct {
	os      corev1.OSName
	labels  map[string]string
	taints  []corev1.Taint
	maxPods int
}

// The kubelet takes underscores for dashes, and a value after "=" or a space.
var kubeletFlag = regexp.MustCompile(`--(node[-_]labels|register[-_]with[-_]taints|max[-_]pods)(?:=|\s+)["']?([^\s"']*)`)

var comment = regexp.MustCompile(`(?m)^\s*#.*$`)

// readUserData goes by the content alone, as an AMI must. It reads scripts for kubelet flags, and runs nothing.
func readUserData(userData string) kubelet {
	k := kubelet{os: corev1.Linux, labels: map[string]string{}, maxPods: 110}
	if strings.HasPrefix(userData, "<powershell>") {
		k.os = corev1.Windows
	}
	if k.readBottlerocket(userData) {
		return k
	}
	var flags []string
	for _, part := range parts(userData) {
		if own, isNodeConfig := k.readNodeConfig(part); isNodeConfig {
			flags = append(flags, own...)
		} else {
			flags = append(flags, comment.ReplaceAllString(part, ""))
		}
	}
	k.readFlags(strings.Join(flags, " "))
	return k
}

// parts splits a MIME archive, as far as it is well formed. Anything else is one part.
func parts(userData string) []string {
	message, err := mail.ReadMessage(strings.NewReader(userData))
	if err != nil {
		return []string{userData}
	}
	_, parameters, err := mime.ParseMediaType(message.Header.Get("Content-Type"))
	if err != nil {
		return []string{userData}
	}
	var contents []string
	for archive := multipart.NewReader(message.Body, parameters["boundary"]); ; {
		part, err := archive.NextPart()
		if err != nil {
			return contents
		}
		content, _ := io.ReadAll(part)
		contents = append(contents, string(content))
	}
}

func (k *kubelet) readBottlerocket(userData string) bool {
	var config struct {
		Settings struct {
			Kubernetes *struct {
				Labels  map[string]string   `toml:"node-labels"`
				Taints  map[string][]string `toml:"node-taints"`
				MaxPods int                 `toml:"max-pods"`
			}
		}
	}
	if toml.Unmarshal([]byte(userData), &config) != nil || config.Settings.Kubernetes == nil {
		return false
	}
	settings := config.Settings.Kubernetes
	for key, value := range settings.Labels {
		k.labels[key] = value
	}
	for key, values := range settings.Taints {
		for _, value := range values {
			k.taints = append(k.taints, parseTaint(key+"="+value))
		}
	}
	if settings.MaxPods > 0 {
		k.maxPods = settings.MaxPods
	}
	return true
}

// readNodeConfig merges as nodeadm does: a later config's fields win, and its flags are appended.
func (k *kubelet) readNodeConfig(part string) (flags []string, ok bool) {
	var config struct {
		Kind string
		Spec struct {
			Kubelet struct {
				Flags  []string
				Config struct {
					MaxPods            int
					RegisterWithTaints []corev1.Taint
				}
			}
		}
	}
	if yaml.Unmarshal([]byte(part), &config) != nil || config.Kind != "NodeConfig" {
		return nil, false
	}
	if taints := config.Spec.Kubelet.Config.RegisterWithTaints; taints != nil {
		k.taints = taints
	}
	if maxPods := config.Spec.Kubelet.Config.MaxPods; maxPods > 0 {
		k.maxPods = maxPods
	}
	return config.Spec.Kubelet.Flags, true
}

// readFlags follows the kubelet: label flags merge, and the last taint flag replaces all other taints.
func (k *kubelet) readFlags(commandLine string) {
	for _, match := range kubeletFlag.FindAllStringSubmatch(commandLine, -1) {
		items := strings.FieldsFunc(match[2], func(r rune) bool { return r == ',' })
		switch strings.ReplaceAll(match[1], "_", "-") {
		case "node-labels":
			for _, item := range items {
				key, value, _ := strings.Cut(item, "=")
				k.labels[key] = value
			}
		case "register-with-taints":
			k.taints = nil
			for _, item := range items {
				k.taints = append(k.taints, parseTaint(item))
			}
		default:
			k.maxPods, _ = strconv.Atoi(match[2])
		}
	}
}

func parseTaint(text string) corev1.Taint {
	pair, effect, _ := strings.Cut(text, ":")
	key, value, _ := strings.Cut(pair, "=")
	return corev1.Taint{Key: key, Value: value, Effect: corev1.TaintEffect(effect)}
}
