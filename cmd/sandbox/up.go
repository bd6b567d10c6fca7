package main

import (
	"context"
	"fmt"
	"path/filepath"

	"github.com/plumbline/plumbline/test/environment"
)

func up(ctx context.Context, s *stage) error {
	listener, err := serveFaults(ctx, s.Environment)
	if err != nil {
		return err
	}
	defer func() { _ = listener.Close() }()
	fmt.Printf(`
The sandbox runs until Ctrl-C. The controller's log is %s, and its metrics are at %s/metrics.
In another terminal:

  export KUBECONFIG=%s
  export PATH=%s:%s:$PATH
  kubectl apply -f examples/
  kubectl create deployment web --image=pause --replicas=3
  kubectl get nodes -L %s,%s --watch

To restart the controller with other settings, or to stop it, edit its Deployment:

  kubectl -n kube-system set env deployment/karpenter LOG_LEVEL=debug
  kubectl -n kube-system scale deployment/karpenter --replicas=0

To see the faults that you can cause:

  sandbox fault

`, s.deployment.LogPath, s.deployment.MetricsURL, s.ControlPlane.Kubeconfig, filepath.Join(s.Paths.Root, "bin"), s.Paths.Kubernetes,
		environment.ZoneLabel, environment.ZoneIDLabel)
	s.deployment.Report = s.say
	s.deployment.Run(ctx)
	return nil
}
