package multicluster

import (
	"errors"
	"fmt"
	"strings"

	"k8s.io/client-go/tools/clientcmd"
	clientcmdapi "k8s.io/client-go/tools/clientcmd/api"

	"github.com/xdspilot/xdspilot/pilot/internal/source/kube/client"
)

// connect makes a client from a kubeconfig out of a Secret. Whoever may write
// that Secret must not thereby run commands here, or have this server's own
// files sent to an address of their choice.
func connect(kubeconfig []byte) (*client.Client, error) {
	parsed, err := clientcmd.Load(kubeconfig)
	if err != nil {
		// The parser's message may quote a credential.
		return nil, errors.New("the value is not a kubeconfig in YAML or JSON")
	}
	if err := checkSelfContained(parsed); err != nil {
		return nil, err
	}
	if parsed.CurrentContext == "" && len(parsed.Contexts) == 1 {
		for name := range parsed.Contexts {
			parsed.CurrentContext = name
		}
	}
	config, err := clientcmd.NewNonInteractiveClientConfig(*parsed, "", &clientcmd.ConfigOverrides{}, nil).ClientConfig()
	switch {
	case err == nil:
		return client.New(config)
	case clientcmd.IsEmptyConfig(err):
		return nil, errors.New("the kubeconfig has no current context that names a cluster")
	case strings.Contains(err.Error(), "proxy-url"): // client-go quotes it, password included
		return nil, errors.New("the kubeconfig's proxy-url is not an http, https or socks5 URL")
	}
	return nil, err
}

func checkSelfContained(config *clientcmdapi.Config) error {
	refuse := func(what, field, instead string) error {
		return fmt.Errorf("the kubeconfig %s (%s), which is not allowed: give %s instead", what, field, instead)
	}
	const runs, reads = "runs a command or plugin", "reads a local file"
	for _, user := range config.AuthInfos {
		switch {
		case user.Exec != nil:
			return refuse(runs, "exec", "a token")
		case user.AuthProvider != nil:
			return refuse(runs, "auth-provider", "a token")
		case user.TokenFile != "":
			return refuse(reads, "tokenFile", "token")
		case user.ClientCertificate != "":
			return refuse(reads, "client-certificate", "client-certificate-data")
		case user.ClientKey != "":
			return refuse(reads, "client-key", "client-key-data")
		}
	}
	for _, cluster := range config.Clusters {
		if cluster.CertificateAuthority != "" {
			return refuse(reads, "certificate-authority", "certificate-authority-data")
		}
	}
	return nil
}
