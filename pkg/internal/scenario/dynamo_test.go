//go:build aws

package scenario

import (
	"encoding/json"
	"errors"
	"hash/crc32"
	"io/fs"
	"os"
	"path/filepath"
	"strings"
	"testing"

	"github.com/aws/aws-sdk-go-v2/service/dynamodb"
	"github.com/aws/aws-sdk-go-v2/service/dynamodb/types"
	"github.com/stretchr/testify/require"

	"github.com/turnbook/turnbook/internal/awstest"
	"github.com/turnbook/turnbook/pkg/internal/blob"
	"github.com/turnbook/turnbook/pkg/internal/blob/s3blob"
	"github.com/turnbook/turnbook/pkg/internal/store"
	"github.com/turnbook/turnbook/pkg/internal/store/dynamo"
)

func TestMain(m *testing.M) {
	defer awstest.Start()()
	runQuietly(m)
}

func openStorage(t *testing.T) (store.Store, blob.Store) {
	return dynamo.New(awstest.Config(), awstest.NewTable(t)), s3blob.New(awstest.Config(), awstest.NewBucket(t))
}

const storeName = "dynamodb"

// openFixture makes a table of the items in a folder, which are in DynamoDB's own JSON.
func openFixture(t *testing.T, dir string) (_ store.Store, save func()) {
	table := awstest.NewTable(t)
	client := dynamodb.NewFromConfig(awstest.Config())
	var items []awstest.WireItem
	if content, err := os.ReadFile(filepath.Join(dir, "items.json")); !errors.Is(err, fs.ErrNotExist) {
		require.NoError(t, errors.Join(err, json.Unmarshal(content, &items)))
	}
	for _, item := range items {
		attributes := map[string]types.AttributeValue{}
		for name, value := range item {
			switch {
			case value.B != nil:
				attributes[name] = &types.AttributeValueMemberB{Value: value.B}
			case value.N != "":
				attributes[name] = &types.AttributeValueMemberN{Value: value.N}
			default:
				attributes[name] = &types.AttributeValueMemberS{Value: value.S}
			}
		}
		_, err := client.PutItem(t.Context(), &dynamodb.PutItemInput{TableName: &table, Item: attributes})
		require.NoError(t, err)
	}
	account, meter := meteredAccount()
	return dynamo.New(account, table), func() { writeJSON(t, dir, "items.json", meter.Items()) }
}

// sample gives each test one driver, by its name, because moto is slow and no driver knows which store it is on.
func sample(t *testing.T, kinds []string) []string {
	return []string{kinds[crc32.ChecksumIEEE([]byte(t.Name()))%uint32(len(kinds))]}
}

// sampled strikes at every seventh moment, or at every third if it kills a worker of a short turn. Both fall before and
// after by turns.
func sampled(t *testing.T, step int) bool {
	if strings.Contains(t.Name(), "Killed") && !strings.Contains(t.Name(), "InTrouble") {
		return step%3 == 0
	}
	return step%7 == 0
}
