// Package awstest gives tests an AWS emulator: the one at TURNBOOK_AWS_ENDPOINT, or else a moto of their own.
package awstest

import (
	"bytes"
	"context"
	"crypto/rand"
	_ "embed"
	"io"
	"log"
	"net"
	"net/http"
	"os"
	"os/exec"
	"strings"
	"testing"

	"github.com/aws/aws-sdk-go-v2/aws"
	"github.com/aws/aws-sdk-go-v2/credentials"
	"github.com/aws/aws-sdk-go-v2/service/dynamodb"
	"github.com/aws/aws-sdk-go-v2/service/dynamodb/types"
	"github.com/aws/aws-sdk-go-v2/service/s3"
	"github.com/stretchr/testify/require"

	"github.com/turnbook/turnbook/internal/stackspec"
	"github.com/turnbook/turnbook/internal/testproc"
)

// Region and the dummy Credential are all that an emulator needs.
const (
	Region     = "us-east-1"
	Credential = "test"
)

//go:embed serial_moto.py
var serialMoto string

var endpoint string

// Start makes the emulator ready, for a TestMain. It ends the process if it cannot.
func Start() (stop func()) {
	endpoint = os.Getenv("TURNBOOK_AWS_ENDPOINT")
	if endpoint != "" {
		return func() {}
	}
	stop, err := startMoto(context.Background())
	if err != nil {
		log.Fatalf("start moto: %v; run this suite with make test-aws, or set TURNBOOK_AWS_ENDPOINT", err)
	}
	return stop
}

func startMoto(ctx context.Context, env ...string) (stop func(), _ error) {
	addresses, err := testproc.FreeAddresses(ctx, 1)
	if err != nil {
		return nil, err
	}
	_, port, _ := net.SplitHostPort(addresses[0])
	const exitWithParent = "import os, sys, threading\n" +
		"threading.Thread(target=lambda: (sys.stdin.read(), os._exit(0))).start()\n"
	moto := exec.CommandContext(ctx, "python", "-c", exitWithParent+serialMoto, port)
	moto.Env = env
	moto.Stderr = os.Stderr
	return serve(ctx, moto, addresses[0])
}

// serve starts an emulator, and makes it the one that Config reaches. The emulator must read its input until that
// closes, and then exit, so that it cannot outlive a test that dies.
func serve(ctx context.Context, emulator *exec.Cmd, address string) (stop func(), _ error) {
	emulator.Env = append(emulator.Env, "AWS_EC2_METADATA_DISABLED=true")
	input, err := emulator.StdinPipe()
	if err == nil {
		err = emulator.Start()
	}
	if err != nil {
		return nil, err
	}
	endpoint = "http://" + address
	return func() {
		_ = input.Close()
		_ = emulator.Wait()
	}, testproc.AwaitListener(ctx, address)
}

// Config reaches the emulator and nothing else. It keeps no connection open, since one would stop synctest's clock.
func Config() aws.Config {
	return aws.Config{
		Region: Region, BaseEndpoint: new(endpoint),
		Credentials: credentials.NewStaticCredentialsProvider(Credential, Credential, ""),
		HTTPClient:  wholeRequests{&http.Transport{DisableKeepAlives: true}},
	}
}

// wholeRequests sends a copy of each body. The SDK closes its own as soon as an answer starts, and on a busy machine
// net/http may not be done with it, and then breaks the connection. Tests must lose only the replies that they mean to.
type wholeRequests struct{ transport http.RoundTripper }

func (w wholeRequests) Do(request *http.Request) (*http.Response, error) {
	if request.Body != nil && request.Body != http.NoBody {
		body, err := io.ReadAll(request.Body)
		if err != nil {
			return nil, err
		}
		request.Body = io.NopCloser(bytes.NewReader(body))
	}
	return w.transport.RoundTrip(request)
}

// UniqueName is fit for a table, a bucket, a queue or a stack.
func UniqueName() string { return "test-" + strings.ToLower(rand.Text()[:12]) }

// NewTable makes an empty table. Each test takes its own, because moto copies the whole table for every transaction.
func NewTable(t *testing.T) string {
	name := UniqueName()
	client := dynamodb.NewFromConfig(Config())
	input := &dynamodb.CreateTableInput{TableName: &name, BillingMode: types.BillingModePayPerRequest}
	keys := func(partition, sort string, sortType types.ScalarAttributeType) []types.KeySchemaElement {
		input.AttributeDefinitions = append(input.AttributeDefinitions,
			types.AttributeDefinition{AttributeName: &partition, AttributeType: types.ScalarAttributeTypeS},
			types.AttributeDefinition{AttributeName: &sort, AttributeType: sortType})
		return []types.KeySchemaElement{
			{AttributeName: &partition, KeyType: types.KeyTypeHash},
			{AttributeName: &sort, KeyType: types.KeyTypeRange},
		}
	}
	keysOnly := &types.Projection{ProjectionType: types.ProjectionTypeKeysOnly}
	input.KeySchema = keys(stackspec.PartitionKey, stackspec.SortKey, types.ScalarAttributeTypeS)
	input.GlobalSecondaryIndexes = []types.GlobalSecondaryIndex{
		{
			IndexName:  new(stackspec.DueIndex),
			Projection: keysOnly,
			KeySchema:  keys(stackspec.DueShard, stackspec.DueAt, types.ScalarAttributeTypeN),
		},
		{
			IndexName:  new(stackspec.ListIndex),
			Projection: keysOnly,
			KeySchema:  keys(stackspec.ListKey, stackspec.ListOrder, types.ScalarAttributeTypeS),
		},
	}
	_, err := client.CreateTable(t.Context(), input)
	require.NoError(t, err)
	t.Cleanup(func() { _, _ = client.DeleteTable(context.Background(), &dynamodb.DeleteTableInput{TableName: &name}) })
	return name
}

// NewBucket makes an empty bucket.
func NewBucket(t *testing.T) string {
	name := UniqueName()
	_, err := s3.NewFromConfig(Config()).CreateBucket(t.Context(), &s3.CreateBucketInput{Bucket: &name})
	require.NoError(t, err)
	return name
}
