package awstest

import (
	"context"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"testing"

	"github.com/stretchr/testify/require"
	"go.yaml.in/yaml/v3"

	"github.com/turnbook/turnbook/internal/testproc"
)

// StartLocalStack runs LocalStack as a process for the rest of a test, with its tables in moto. It returns a folder
// that has FUNCTION/ENVIRONMENT/log and FUNCTION/ENVIRONMENT/pid for each function that LocalStack starts.
func StartLocalStack(t *testing.T) (functionsDir string) {
	python := os.Getenv("LOCALSTACK_PYTHON")
	require.NotEmpty(t, python, "LOCALSTACK_PYTHON is not set; run this test with make localstack")
	ctx := context.Background()
	stopMoto, err := startMoto(ctx, "MOTO_ACCOUNT_ID=000000000000")
	require.NoError(t, err)
	t.Cleanup(stopMoto)
	addresses, err := testproc.FreeAddresses(ctx, 2)
	require.NoError(t, err)
	gateway := addresses[0]
	nobody := "http://" + addresses[1] + "/v1"
	home := t.TempDir()
	functionsDir = filepath.Join(home, "functions")

	runner := filepath.Join(testproc.Root(), "localstack", "runner", "serve.py")
	localstack := exec.CommandContext(ctx, python, "-B", runner)
	localstack.Env = append(composeEnvironment(t),
		"PATH="+os.Getenv("PATH"), "HOME="+home, "FILESYSTEM_ROOT="+home, "FUNCTIONS_DIR="+functionsDir,
		"OVERRIDE_IN_DOCKER=0", "GATEWAY_LISTEN="+gateway, "LOCALSTACK_HOST="+gateway,
		"DYNAMODB_LOCAL_PORT="+endpoint[strings.LastIndex(endpoint, ":")+1:],
		// These keep it from calling other hosts, and from listening for them.
		"SKIP_SSL_CERT_DOWNLOAD=1", "DNS_ADDRESS=0", "API_ENDPOINT="+nobody, "ANALYTICS_API="+nobody,
		// With the defaults, each hop waits for seconds.
		"LAMBDA_EVENT_SOURCE_MAPPING_POLL_INTERVAL_SEC=0.05",
		"LAMBDA_EVENT_SOURCE_MAPPING_MAX_BACKOFF_ON_EMPTY_POLL_SEC=0.25",
	)
	logFile, err := os.Create(filepath.Join(home, "log"))
	require.NoError(t, err)
	localstack.Stdout = logFile
	localstack.Stderr = logFile
	t.Cleanup(func() {
		_ = logFile.Close()
		if logged, _ := os.ReadFile(logFile.Name()); t.Failed() {
			t.Logf("LocalStack logged:\n%s", logged[max(0, len(logged)-20_000):])
		}
	})
	stop, err := serve(ctx, localstack, gateway)
	if stop != nil {
		t.Cleanup(stop)
	}
	require.NoError(t, err)
	return functionsDir
}

// composeEnvironment returns the compose file's own settings, so that a service which it lacks fails here too.
func composeEnvironment(t *testing.T) (env []string) {
	content, err := os.ReadFile(filepath.Join(testproc.Root(), "localstack", "compose.yaml"))
	require.NoError(t, err)
	var compose struct {
		Services map[string]struct{ Environment map[string]string }
	}
	require.NoError(t, yaml.Unmarshal(content, &compose))
	for name, value := range compose.Services["localstack"].Environment {
		if !strings.HasPrefix(value, "$") {
			env = append(env, name+"="+value)
		}
	}
	return env
}
