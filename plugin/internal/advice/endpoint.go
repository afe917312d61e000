package advice

import (
	"crypto/tls"
	"crypto/x509"
	"errors"
	"fmt"
	"net"
	"os"
	"strconv"
	"strings"

	"google.golang.org/grpc"
	"google.golang.org/grpc/credentials"
	"google.golang.org/grpc/credentials/insecure"
)

const (
	maxResponseBytes = 64 << 20
	// Where a name has several addresses, a new connection must not always go back to the replica that failed.
	anyReplica = `{"loadBalancingConfig": [{"pick_first": {"shuffleAddressList": true}}]}`
)

// Endpoint is a backend's address and the files that open it. They are read for each connection, since they rotate.
type Endpoint struct {
	// Backend is the host and gRPC port of the backend.
	Backend string `json:"backend"`
	// TLS is implied by CAFile and CertFile. Without CAFile, the system's authorities are trusted.
	TLS    bool   `json:"tls,omitempty"`
	CAFile string `json:"caFile,omitempty"`
	// ServerName is the name on the backend's certificate, if that is not the host of Backend.
	ServerName string `json:"serverName,omitempty"`
	// CertFile and KeyFile hold a client certificate.
	CertFile string `json:"certFile,omitempty"`
	KeyFile  string `json:"keyFile,omitempty"`
	// TokenFile holds the backend's read token in its first line.
	TokenFile string `json:"tokenFile,omitempty"`
}

// Validate finds every mistake that can be found without asking the backend.
func (e Endpoint) Validate() error {
	host, port, err := net.SplitHostPort(e.Backend)
	if number, _ := strconv.ParseUint(port, 10, 32); err != nil || number == 0 || number > 65535 || host == "" ||
		strings.ContainsAny(host, "/ ") {
		return fmt.Errorf("backend is %q: give a host and a port, such as elbowroom.elbowroom.svc:9740", e.Backend)
	}
	_, credentialsErr := e.credentials()
	_, tokenErr := e.token()
	return errors.Join(credentialsErr, tokenErr)
}

func (e Endpoint) dial() (*grpc.ClientConn, error) {
	transport, err := e.credentials()
	if err != nil {
		return nil, err
	}
	return grpc.NewClient("dns:///"+e.Backend,
		grpc.WithTransportCredentials(transport),
		grpc.WithNoProxy(),
		grpc.WithDisableServiceConfig(),
		grpc.WithDefaultServiceConfig(anyReplica),
		grpc.WithDefaultCallOptions(grpc.MaxCallRecvMsgSize(maxResponseBytes)),
	)
}

func (e Endpoint) credentials() (credentials.TransportCredentials, error) {
	if (e.CertFile == "") != (e.KeyFile == "") {
		return nil, errors.New("a client certificate needs both certFile and keyFile")
	}
	if !e.TLS && e.CAFile == "" && e.CertFile == "" {
		if e.ServerName != "" {
			return nil, errors.New("serverName is of no use without TLS: add caFile, or tls: true")
		}
		return insecure.NewCredentials(), nil
	}
	config := &tls.Config{ServerName: e.ServerName}
	if e.CAFile != "" {
		authorities, err := os.ReadFile(e.CAFile)
		if err != nil {
			return nil, fmt.Errorf("caFile: %w", err)
		}
		config.RootCAs = x509.NewCertPool()
		if !config.RootCAs.AppendCertsFromPEM(authorities) {
			return nil, fmt.Errorf("caFile: %s holds no certificate in PEM form", e.CAFile)
		}
	}
	if e.CertFile != "" {
		pair, err := tls.LoadX509KeyPair(e.CertFile, e.KeyFile)
		if err != nil {
			return nil, fmt.Errorf("certFile and keyFile: %w", err)
		}
		config.Certificates = []tls.Certificate{pair}
	}
	return credentials.NewTLS(config), nil
}

// token is empty if there is no TokenFile. No error quotes what the file holds.
func (e Endpoint) token() (string, error) {
	if e.TokenFile == "" {
		return "", nil
	}
	content, err := os.ReadFile(e.TokenFile)
	if err != nil {
		return "", fmt.Errorf("tokenFile: %w", err)
	}
	first, _, _ := strings.Cut(strings.TrimSpace(strings.TrimPrefix(string(content), "\ufeff")), "\n")
	token := strings.TrimSpace(first)
	if token == "" || strings.ContainsFunc(token, func(r rune) bool { return r < ' ' || r > '~' }) {
		return "", fmt.Errorf("tokenFile: %s holds no token: it must have one a line, of ASCII characters", e.TokenFile)
	}
	return token, nil
}
