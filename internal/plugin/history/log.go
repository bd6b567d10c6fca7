package history

import (
	"bufio"
	"bytes"
	"cmp"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"strings"
	"time"

	"github.com/samber/lo"
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	typedcorev1 "k8s.io/client-go/kubernetes/typed/core/v1"

	nodecause "github.com/plumbline/plumbline/internal/diagnose/node"
)

// These bound a read of the log. The limit on lines keeps the newest, and so comes into play before that on bytes.
const (
	mostLines    = 100_000
	mostBytes    = 64 << 20
	logPatience  = 20 * time.Second
	longestEntry = 1 << 20
)

// ReadLog adds what a controller's pod has logged. With an error, it has still added what it could read.
func (h *History) ReadLog(ctx context.Context, pods typedcorev1.PodInterface, name string, since time.Duration) error {
	ctx, cancel := context.WithTimeout(ctx, logPatience)
	defer cancel()
	pod, err := pods.Get(ctx, name, metav1.GetOptions{})
	if err != nil {
		return err
	}
	container := lo.FindOrElse(pod.Spec.Containers, lo.FirstOrEmpty(pod.Spec.Containers), func(c corev1.Container) bool {
		return lo.ContainsBy(c.Env, func(v corev1.EnvVar) bool { return v.Name == "KARPENTER_SERVICE" })
	})
	stream, err := pods.GetLogs(name, &corev1.PodLogOptions{Container: container.Name,
		SinceSeconds: new(max(int64(since.Seconds()), 1)), TailLines: new(int64(mostLines)), LimitBytes: new(int64(mostBytes))}).Stream(ctx)
	if err != nil {
		return err
	}
	return errors.Join(h.AddLog(stream), stream.Close())
}

// name is an object's name, which Karpenter logs as {"name": NAME} and Plumbline as a string.
type name string

func (n *name) UnmarshalJSON(data []byte) error {
	var object struct{ Name string }
	if json.Unmarshal(data, &object) != nil {
		return json.Unmarshal(data, (*string)(n))
	}
	*n = name(object.Name)
	return nil
}

// entry holds only names and fixed words. An error's text may quote user data, so it is never read.
type entry struct {
	Time                                     time.Time
	Message, ReconcileID                     string
	Node, NodeClaim, NodePool                name
	Command, MessageKind, Reason, Moved, Age string
	Pods                                     string
	Disrupted                                []struct{ Node, NodeClaim name } `json:"disrupted-nodes"`
}

// warnings maps the kind of a message from EC2 to the reason of its event.
var warnings = map[string]string{
	"spot_interrupted": "SpotInterrupted", "scheduled_change": "InstanceUnhealthy", "instance_stopped": "InstanceStopping",
	"instance_terminated": "InstanceTerminating", "capacity_reservation_interrupted": "CapacityReservationInstanceInterrupted",
}

// AddLog reads the controller's lines of JSON, and passes over all others.
func (h *History) AddLog(log io.Reader) error {
	limited := &io.LimitedReader{R: log, N: mostBytes}
	lines, count := bufio.NewScanner(limited), 0
	lines.Buffer(nil, longestEntry)
	// causes has, by reconcile, what the claims that it makes are for.
	causes := map[string]Life{}
	for ; lines.Scan(); count++ {
		var e entry
		if bytes.HasPrefix(lines.Bytes(), []byte("{")) && json.Unmarshal(lines.Bytes(), &e) == nil {
			h.addDecision(e, causes)
			h.addStep(e)
		}
	}
	switch {
	case lines.Err() != nil:
		return fmt.Errorf("it broke off after %d lines: %w", count, lines.Err())
	case limited.N == 0:
		return fmt.Errorf("only its first %d MiB were read; shorten --since", mostBytes>>20)
	case count >= mostLines:
		return fmt.Errorf("only its last %d lines were read", mostLines)
	}
	return nil
}

func (h *History) addDecision(e entry, causes map[string]Life) {
	switch e.Message {
	case "found provisionable pod(s)":
		pods, _, _ := strings.Cut(e.Pods, " and ")
		// The line is about a whole batch, and does not say which of its workloads got which claim.
		if batch := (Life{For: split(strings.ReplaceAll(pods, " ", ""))}); len(launchedFor(&batch, 0)) == 1 {
			causes[e.ReconcileID] = batch
		}
	case "disrupting node(s)":
		reason, _, _ := strings.Cut(e.Command, "/")
		removal, detail := nodecause.RemovalOf(reason)
		causes[e.ReconcileID] = Life{Replacing: removal}
		for _, node := range e.Disrupted {
			l := h.life(string(node.NodeClaim), string(node.Node))
			l.Removal, l.Detail, l.chosen = removal, detail, append(l.chosen, span{e.Time, e.Time})
		}
	case "failed terminating nodes while executing a disruption command":
		for _, node := range e.Disrupted {
			if l := h.life(string(node.NodeClaim), string(node.Node)); l.Ended().IsZero() {
				l.Removal, l.Detail = "", ""
			}
		}
	case "created nodeclaim":
		l := h.life(string(e.NodeClaim), "")
		l.Pool, l.Created, l.For, l.Replacing = string(e.NodePool), e.Time, causes[e.ReconcileID].For, causes[e.ReconcileID].Replacing
	}
}

func (h *History) addStep(e entry) {
	life := func() *Life { return h.life(string(e.NodeClaim), string(e.Node)) }
	switch e.Message {
	case "registered nodeclaim":
		life().Registered = true
	case "failed launching nodeclaim":
		l := life()
		l.Removal, l.Detail, l.Gone = nodecause.RemovedLaunchFailed, "No instance was launched.", e.Time
	case "initiating delete from interruption message":
		life().end(warnings[e.MessageKind], e.Time)
	case "deleting expired nodeclaim":
		life().Removal = nodecause.RemovedExpired
	case "tainted node":
		l := life()
		l.Ending = cmp.Or(l.Ending, e.Time)
	case "deleted nodeclaim":
		life().Gone = e.Time
	case "node removed":
		l := life()
		if removal := nodecause.Removal(e.Reason); removal != l.Removal {
			l.Removal, l.Detail = removal, ""
		}
		l.Pool, l.Gone, l.Moved = string(e.NodePool), e.Time, split(e.Moved)
		if age, err := time.ParseDuration(e.Age); err == nil {
			l.Created = e.Time.Add(-age)
		}
	}
}
