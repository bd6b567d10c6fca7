package agent

import (
	"compress/gzip"
	"encoding/base64"
	"fmt"
	"io"
	"mime"
	"mime/multipart"
	"net/mail"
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
	// malformed are the items of --node-labels that have no "=".
	malformed []string
}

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
			flags = append(flags, expandScript(part))
		}
	}
	k.readFlags(strings.Join(flags, " "))
	return k
}

// parts splits a MIME archive, as far as it is well formed. Anything else is one part.
func parts(userData string) []string {
	userData = unpack(userData)
	message, err := mail.ReadMessage(strings.NewReader(userData))
	if err != nil {
		return []string{userData}
	}
	_, parameters, err := mime.ParseMediaType(message.Header.Get("Content-Type"))
	if err != nil || parameters["boundary"] == "" {
		return []string{userData}
	}
	var contents []string
	for archive := multipart.NewReader(message.Body, parameters["boundary"]); ; {
		part, err := archive.NextPart()
		if err != nil {
			return contents
		}
		content, _ := io.ReadAll(part)
		contents = append(contents, unpack(string(content)))
	}
}

// unpack undoes base64 and then gzip, each if it applies, as nodeadm does.
func unpack(content string) string {
	if decoded, err := base64.StdEncoding.DecodeString(content); err == nil {
		content = string(decoded)
	}
	if reader, err := gzip.NewReader(strings.NewReader(content)); err == nil {
		unzipped, _ := io.ReadAll(reader)
		return string(unzipped)
	}
	return content
}

func (k *kubelet) readBottlerocket(userData string) bool {
	var config struct {
		Settings struct {
			Kubernetes *struct {
				Labels  map[string]string `toml:"node-labels"`
				Taints  map[string]any    `toml:"node-taints"`
				MaxPods int               `toml:"max-pods"`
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
		// Bottlerocket takes a list, or one value as it used to.
		list, isList := values.([]any)
		if !isList {
			list = []any{values}
		}
		for _, value := range list {
			k.taints = append(k.taints, parseTaint(fmt.Sprint(key, "=", value)))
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
