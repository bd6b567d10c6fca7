// Package controlplane runs a real etcd, API server, scheduler and controller manager on loopback.
package controlplane

import (
	"context"
	"crypto/rand"
	"encoding/json"
	"errors"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"

	"k8s.io/client-go/kubernetes"
	"k8s.io/client-go/rest"
	"k8s.io/client-go/tools/clientcmd"
	clientcmdapi "k8s.io/client-go/tools/clientcmd/api"
	"k8s.io/client-go/util/cert"
	"k8s.io/client-go/util/keyutil"

	"github.com/plumbline/plumbline/test/environment/process"
)

// ControlPlane is a running cluster with no nodes.
type ControlPlane struct {
	// Config and Kubeconfig are an administrator's.
	Config     *rest.Config
	Kubeconfig string

	binaries, dir string
	etcdURL       string
	port          int
	apiServer     *process.Process
	scheduler     *process.Process
	controllers   *process.Process
	etcd          *process.Process
}

// Start runs the programs in binaries, with their state and logs in dir.
func Start(ctx context.Context, binaries, dir string) (*ControlPlane, error) {
	c := &ControlPlane{binaries: binaries, dir: dir}
	if err := c.start(ctx); err != nil {
		c.Stop()
		return nil, err
	}
	return c, nil
}

func (c *ControlPlane) start(ctx context.Context) error {
	ports, err := process.FreePorts(3)
	if err != nil {
		return err
	}
	c.port, c.etcdURL = ports[0], fmt.Sprintf("http://127.0.0.1:%d", ports[1])
	if err := c.writeCredentials(); err != nil {
		return err
	}
	peer := fmt.Sprintf("http://127.0.0.1:%d", ports[2])
	if c.etcd, err = c.run("etcd", "--data-dir="+c.path("etcd"), "--unsafe-no-fsync", "--listen-client-urls="+c.etcdURL,
		"--advertise-client-urls="+c.etcdURL, "--listen-peer-urls="+peer, "--initial-advertise-peer-urls="+peer, "--initial-cluster=default="+peer); err != nil {
		return err
	}
	if err := c.RestartAPIServer(ctx); err != nil {
		return err
	}
	c.controllers, err = c.run("kube-controller-manager", "--kubeconfig="+c.Kubeconfig, "--secure-port=0", "--leader-elect=false", "--kube-api-qps=500", "--kube-api-burst=1000",
		// The node agent sends no heartbeats, so the grace period must outlast any sandbox.
		"--node-monitor-grace-period=8760h", "--flex-volume-plugin-dir="+c.path("flex"))
	return errors.Join(err, c.RestartScheduler(nil))
}

// StopControllers ends the scheduler and the controller manager, for a caller that writes every object and status itself.
func (c *ControlPlane) StopControllers() {
	c.scheduler.Kill()
	c.controllers.Kill()
}

// RestartScheduler kills the scheduler, if it runs, and starts it with the profiles of a KubeSchedulerConfiguration.
// Nil gives the default one.
func (c *ControlPlane) RestartScheduler(profiles []any) error {
	c.scheduler.Kill()
	config, err := json.Marshal(map[string]any{
		"apiVersion": "kubescheduler.config.k8s.io/v1", "kind": "KubeSchedulerConfiguration", "profiles": profiles,
		"clientConnection": map[string]any{"kubeconfig": c.Kubeconfig, "qps": 500, "burst": 1000}, "leaderElection": map[string]any{"leaderElect": false},
	})
	if err := errors.Join(err, os.WriteFile(c.path("scheduler.json"), config, 0o600)); err != nil {
		return err
	}
	c.scheduler, err = c.run("kube-scheduler", "--config="+c.path("scheduler.json"), "--secure-port=0")
	return err
}

// RestartAPIServer kills the API server, if it runs, and starts it again on the same port.
func (c *ControlPlane) RestartAPIServer(ctx context.Context) (err error) {
	c.apiServer.Kill()
	c.apiServer, err = c.run("kube-apiserver",
		"--etcd-servers="+c.etcdURL, "--bind-address=127.0.0.1", fmt.Sprintf("--secure-port=%d", c.port),
		"--advertise-address=127.0.0.1", "--endpoint-reconciler-type=none", "--service-cluster-ip-range=10.100.0.0/16",
		"--tls-cert-file="+c.path("server.crt"), "--tls-private-key-file="+c.path("server.key"), "--token-auth-file="+c.path("tokens.csv"),
		"--service-account-issuer="+c.Config.Host, "--service-account-key-file="+c.path("accounts.key"), "--service-account-signing-key-file="+c.path("accounts.key"),
		"--authorization-mode=Node,RBAC", "--enable-admission-plugins=NodeRestriction", "--allow-privileged",
		// Without this, a pod could not be created until its namespace had a default account.
		"--disable-admission-plugins=ServiceAccount")
	if err != nil {
		return err
	}
	clientset, err := kubernetes.NewForConfig(c.Config)
	if err != nil {
		return err
	}
	return c.apiServer.WaitUntil(ctx, func(ctx context.Context) error {
		return clientset.Discovery().RESTClient().Get().AbsPath("/readyz").Do(ctx).Error()
	})
}

// Stop ends all four processes.
func (c *ControlPlane) Stop() {
	c.apiServer.Kill()
	c.StopControllers()
	c.etcd.Kill()
}

// WriteKubeconfig writes a kubeconfig for the holder of a token, and returns its path.
func (c *ControlPlane) WriteKubeconfig(name, token string) (string, error) {
	path := c.path(name + ".kubeconfig")
	return path, clientcmd.WriteToFile(clientcmdapi.Config{
		Clusters:       map[string]*clientcmdapi.Cluster{"sandbox": {Server: c.Config.Host, CertificateAuthorityData: c.Config.CAData}},
		AuthInfos:      map[string]*clientcmdapi.AuthInfo{name: {Token: token}},
		Contexts:       map[string]*clientcmdapi.Context{"sandbox": {Cluster: "sandbox", AuthInfo: name}},
		CurrentContext: "sandbox",
	}, path)
}

func (c *ControlPlane) writeCredentials() error {
	certificate, key, certErr := cert.GenerateSelfSignedCertKey("127.0.0.1", nil, nil)
	accountsKey, keyErr := keyutil.MakeEllipticPrivateKeyPEM()
	token := rand.Text()
	c.Config = &rest.Config{
		Host: fmt.Sprintf("https://127.0.0.1:%d", c.port), BearerToken: token, TLSClientConfig: rest.TLSClientConfig{CAData: certificate},
		QPS: -1, WarningHandler: rest.NoWarnings{},
	}
	var err error
	c.Kubeconfig, err = c.WriteKubeconfig("admin", token)
	write := func(name string, content []byte) error { return os.WriteFile(c.path(name), content, 0o600) }
	return errors.Join(certErr, keyErr, err, write("server.crt", certificate), write("server.key", key), write("accounts.key", accountsKey),
		write("tokens.csv", []byte(token+",admin,admin,system:masters\n")))
}

func (c *ControlPlane) run(name string, args ...string) (*process.Process, error) {
	return process.Start(exec.Command(filepath.Join(c.binaries, name), args...), c.path(name+".log"))
}

func (c *ControlPlane) path(name string) string { return filepath.Join(c.dir, name) }
