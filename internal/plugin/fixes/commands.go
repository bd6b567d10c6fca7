package fixes

import (
	"bytes"
	"encoding/json"
	"fmt"
	"maps"
	"slices"
	"strings"

	"al.essio.dev/pkg/shellescape"
	"github.com/samber/lo"
	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/util/strategicpatch"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"github.com/plumbline/plumbline/internal/cluster/running"
	"github.com/plumbline/plumbline/internal/diagnose"
)

// byHand stands for a step that no command makes.
const byHand = ""

// Commands returns the lines of shell that apply a fix. One that has not been through a trial has them only if it is
// all plain patches and new objects.
func Commands(fix diagnose.Fix) []string {
	if len(fix.Commands) > 0 || fix.Rehearsed != nil || len(fix.Settings) > 0 {
		return fix.Commands
	}
	commands := lo.Map(fix.Creates, func(c diagnose.Creation, _ int) string { return createCommand(c) })
	for _, patch := range fix.Patches {
		if patch.Kind == kindPod || partialLists.Match(patch.Merge) {
			return nil
		}
		commands = append(commands, mergeCommand(patch))
	}
	if slices.Contains(commands, byHand) {
		return nil
	}
	return commands
}

func kubectl(verb string, object diagnose.Object) string {
	command := fmt.Sprintf("kubectl %s %s %s", verb, shellescape.Quote(strings.ToLower(object.Kind)), shellescape.Quote(object.Name))
	if object.Namespace != "" {
		command += " -n " + shellescape.Quote(object.Namespace)
	}
	return command
}

// withJSON puts a document between two parts of a command. It returns byHand for one that has user data, which is never printed.
func withJSON(before string, document []byte, after string) string {
	var compact bytes.Buffer
	if json.Compact(&compact, document) != nil || bytes.Contains(document, []byte(`"userData":"`)) {
		return byHand
	}
	return before + shellescape.Quote(compact.String()) + after
}

func mergeCommand(patch diagnose.Patch) string {
	return withJSON(kubectl("patch", patch.Object)+" --type merge -p ", patch.Merge, "")
}

func createCommand(creation diagnose.Creation) string {
	return withJSON("printf %s ", creation.Manifest, " | kubectl create -f -")
}

// strategicCommand names only what changes. A merge patch would repeat each container, with its variables.
func strategicCommand(before, after client.Object) string {
	return withJSON(kubectl("patch", objectOf(before))+" -p ", strategicPatch(before, after), "")
}

// remakeCommand is for a pod that has no controller.
func remakeCommand(before, after *corev1.Pod) string {
	unbound := *after
	unbound.Spec.NodeName = ""
	return withJSON(kubectl("patch", objectOf(before))+" -p ", strategicPatch(before, &unbound), " --dry-run=client -o json | kubectl replace --force -f -")
}

// strategicPatch returns nil if there is none, as for a list that repeats a key.
func strategicPatch(before, after client.Object) []byte {
	patch, err := strategicpatch.CreateTwoWayMergeMapPatch(decoded(before), decoded(after), before)
	if err != nil {
		return nil
	}
	dropOrders(map[string]any(patch))
	return keyByKey(encode(patch), before)
}

func decoded(object client.Object) (content map[string]any) {
	lo.Must0(json.Unmarshal(encode(object), &content))
	return content
}

// dropOrders removes the directives that only keep the items of a list in their order, as they stay anyway.
func dropOrders(value any) {
	switch value := value.(type) {
	case map[string]any:
		maps.DeleteFunc(value, func(key string, _ any) bool { return strings.HasPrefix(key, "$setElementOrder/") })
		dropOrders(lo.Values(value))
	case []any:
		for _, item := range value {
			dropOrders(item)
		}
	}
}

func deleteCommands(pods []*corev1.Pod) []string {
	return lo.Map(lo.PartitionBy(pods, (*corev1.Pod).GetNamespace), func(pods []*corev1.Pod, _ int) string {
		names := lo.Map(pods, func(pod *corev1.Pod, _ int) string { return shellescape.Quote(pod.Name) })
		slices.Sort(names)
		return fmt.Sprintf("kubectl delete pod %s -n %s", strings.Join(names, " "), shellescape.Quote(pods[0].Namespace))
	})
}

// settingsCommand takes the controller as it is afterwards.
func settingsCommand(controller running.Controller, variables []string) string {
	if !lo.EveryBy(variables, controller.Spelled) {
		return byHand
	}
	namespace, name, _ := strings.Cut(controller.Deployment, "/")
	command := kubectl("set env", diagnose.Object{Kind: "Deployment", Namespace: namespace, Name: name})
	for _, variable := range slices.Sorted(slices.Values(variables)) {
		command += " " + shellescape.Quote(variable+"="+controller.Variables[variable])
	}
	return command
}

// Untaint is the command that takes a taint off a node.
func Untaint(node string, taint corev1.Taint) string {
	return kubectl("taint", diagnose.Node(node)) + " " + shellescape.Quote(taint.Key+":"+string(taint.Effect)+"-")
}

// Delete is the command that deletes an object.
func Delete(object diagnose.Object) string { return kubectl("delete", object) }
