package history

import (
	"regexp"
	"strings"
)

// A pod that is gone has left only its name. Kubernetes' controllers each name theirs in a way of their own.
const (
	random = `[bcdfghjklmnpqrstvwxz2456789]{5}`
	// A template's hash has only these characters, so it is never taken for a CronJob's count of minutes since 1970.
	hash = `[4-9bcdf]`
	// longestName is that of a generated name, whose beginning is cut to fit.
	longestName = 63
)

var shapes = []struct {
	format string
	name   *regexp.Regexp
}{
	{"CronJob $1", regexp.MustCompile(`^(.+)-[23]\d{7}(-\d+)?-` + random + `$`)},
	{"Deployment $1", regexp.MustCompile(`^(.+)-` + hash + `{6,10}-` + random + `$`)},
	{"pods $1-*", regexp.MustCompile(`^(.+)-(\d+|` + random + `)$`)},
}

// workloadOf names the workload of a pod, given as NAMESPACE/NAME.
func workloadOf(pod string) string {
	for _, shape := range shapes {
		if shape.name.MatchString(pod) {
			return shape.name.ReplaceAllString(pod, shape.format)
		}
	}
	return "pod " + pod
}

// PodsOf returns a test of whether a pod's name is one that a workload gives. The kind may be Pod.
func PodsOf(kind, name string) func(pod string) bool {
	if kind == "Pod" {
		return func(pod string) bool { return pod == name }
	}
	whole, cut := random, random
	switch kind {
	case "StatefulSet":
		whole = `\d+`
	case "Job":
		whole = `(\d+-)?` + random
	case "Deployment":
		whole, cut = hash+`{6,10}-`+random, hash+`*`+random
	}
	prefix := "^" + regexp.QuoteMeta(name) + "-"
	wholeName, cutName := regexp.MustCompile(prefix+whole+"$"), regexp.MustCompile(prefix+cut+"$")
	return func(pod string) bool {
		return wholeName.MatchString(pod) || len(pod) == longestName && (cutName.MatchString(pod) || strings.HasPrefix(name, pod[:longestName-5]))
	}
}
