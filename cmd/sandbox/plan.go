package main

import (
	"context"
	"fmt"
	"os"
	"path/filepath"
	"strings"

	corev1 "k8s.io/api/core/v1"
	"sigs.k8s.io/controller-runtime/pkg/client"
	karpv1 "sigs.k8s.io/karpenter/pkg/apis/v1"
)

func changeIsPreviewed(ctx context.Context, s *stage) error {
	class, err := os.ReadFile(filepath.Join(s.Paths.Root, "examples", "nodeclass.yaml"))
	if err != nil {
		return err
	}
	var nodes corev1.NodeList
	if err := s.Client.List(ctx, &nodes, client.HasLabels{karpv1.NodePoolLabelKey}); err != nil {
		return err
	}
	s.say("Adding one tag to a copy of examples/nodeclass.yaml, and asking what it would do to the %d nodes", len(nodes.Items))
	var output []byte
	var code int
	// The controller publishes its prices once a minute, and spot nodes have no others.
	err = s.await(ctx, "a plan with a bill", func() (bool, error) {
		cmd := s.plugin(ctx, "plan", "-f", "-")
		cmd.Stdin = strings.NewReader(string(class) + "  tags: {owner: platform}\n")
		output, _ = cmd.CombinedOutput() // The exit code tells.
		code = cmd.ProcessState.ExitCode()
		return code != 1 || strings.Contains(string(output), "at the controller's prices"), nil
	})
	fmt.Printf("\n  $ kubectl plumbline plan -f nodeclass.yaml\n  %s\n", strings.ReplaceAll(string(output), "\n", "\n  "))
	if err != nil {
		return err
	}
	if code != 1 || !strings.Contains(string(output), fmt.Sprintf("\n%d to replace,", len(nodes.Items))) {
		return fmt.Errorf("kubectl plumbline plan exited %d, and did not say that every node would be replaced", code)
	}
	s.say("That tag would have cost every node. Nothing was applied")
	return nil
}
