package cli

import (
	"context"
	"errors"
	"fmt"
	"io/fs"
	"log/slog"
	"os"
	"sync"

	"github.com/aws/aws-sdk-go-v2/aws"
	awsconfig "github.com/aws/aws-sdk-go-v2/config"

	"github.com/turnbook/turnbook/internal/memnet"
	"github.com/turnbook/turnbook/pkg/client"
	"github.com/turnbook/turnbook/pkg/internal/auth"
	"github.com/turnbook/turnbook/pkg/internal/config"
	"github.com/turnbook/turnbook/pkg/internal/demo"
	"github.com/turnbook/turnbook/pkg/internal/embedded"
	"github.com/turnbook/turnbook/pkg/internal/outbound"
	"github.com/turnbook/turnbook/pkg/internal/provider"
	"github.com/turnbook/turnbook/pkg/internal/secret"
	"github.com/turnbook/turnbook/pkg/internal/secret/secretsmanager"
	"github.com/turnbook/turnbook/pkg/internal/telemetry"
	"github.com/turnbook/turnbook/pkg/internal/telemetry/otlp"
	"github.com/turnbook/turnbook/pkg/tool"
)

const (
	defaultConfig = "turnbook.yaml"
	configHelp    = "the config file (default " + defaultConfig + " if it exists, else the demo agent)"
)

// loadOptions prepares a server for a config file, or for the demo agent if there is none.
func loadOptions(
	ctx context.Context,
	configFile string,
	extensions []tool.Extension,
) (options embedded.Options, stop func(), err error) {
	if configFile == "" {
		if _, err := os.Stat(defaultConfig); errors.Is(err, fs.ErrNotExist) {
			fmt.Fprintln(os.Stderr, "There is no config, so the only agent is "+demo.Agent+". "+demo.Notice+
				" The simulator forgets on a restart, so a demo turn in flight then fails.")
			return demo.Start()
		}
		configFile = defaultConfig
	}
	options = embedded.Options{
		Secrets:    newResolver(),
		Providers:  provider.NewTransport(),
		Tools:      outbound.NewTransport(),
		Account:    awsAccount,
		Extensions: extensions,
	}
	options.Config, err = config.Load(configFile)
	if err == nil {
		err = errors.Join(options.Config.CheckEnv(ctx, options.Secrets), options.Config.CheckCommands())
	}
	return options, func() {}, err
}

// awsAccount looks for AWS credentials only if a secret, a provider, a tool or a target ever needs them.
var awsAccount = sync.OnceValues(
	func() (aws.Config, error) { return awsconfig.LoadDefaultConfig(context.Background()) },
)

func newResolver() *secret.Resolver {
	type fetcher = func(context.Context, string) (string, error)
	connect := sync.OnceValues(func() (fetcher, error) {
		account, err := awsAccount()
		if err != nil || account.Region == "" {
			return nil, fmt.Errorf("%w: set AWS_REGION and credentials to read from Secrets Manager", secret.ErrMissing)
		}
		return secretsmanager.Fetcher(account), nil
	})
	return &secret.Resolver{Fetch: func(ctx context.Context, name string) (string, error) {
		fetch, err := connect()
		if err != nil {
			return "", err
		}
		return fetch(ctx, name)
	}}
}

// startTelemetry sets up the process's log and its traces.
func startTelemetry(ctx context.Context, options embedded.Options, log telemetry.LogOptions) (flush func(), _ error) {
	settings := options.Config.Telemetry
	log.Wire = settings.Wire
	log.Secrets = func() []string { return append(options.Secrets.Known(), keyFromEnv()) }
	slog.SetDefault(telemetry.NewLogger(os.Stderr, log))
	return otlp.Start(ctx, settings, options.Secrets)
}

// withLocalServer runs a server that only this process can reach, for as long as use takes.
// Without a data directory, it keeps nothing.
func withLocalServer(
	ctx context.Context,
	options embedded.Options,
	dataDir string,
	use func(*client.Client) error,
) (err error) {
	if dataDir == "" {
		dataDir, err = os.MkdirTemp("", "turnbook-")
		if err != nil {
			return err
		}
		defer func() { err = errors.Join(err, os.RemoveAll(dataDir)) }()
	}
	// The terminal is for the turn, so only trouble is logged, unless the config asks for more.
	level := slog.LevelError
	if options.Config.Telemetry.Wire {
		level = slog.LevelInfo
	}
	flush, err := startTelemetry(ctx, options, telemetry.LogOptions{Level: level})
	if err != nil {
		return err
	}
	defer flush()
	server, err := embedded.Open(ctx, dataDir, options)
	if err != nil {
		return err
	}
	const host = "turnbook.invalid"
	var network memnet.Network
	key := auth.NewKey()
	listener := network.Listen(host)
	serving, stop := context.WithCancel(ctx)
	served := make(chan error)
	go func() { served <- server.Serve(serving, listener, auth.HashKey(key)) }()
	err = use(&client.Client{URL: "http://" + host, Key: key, Transport: network.Transport()})
	stop()
	return errors.Join(err, <-served, server.Close())
}
