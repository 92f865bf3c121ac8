//go:build aws

package localstack

import (
	"fmt"
	"strconv"
	"strings"
	"testing"
	"time"

	"github.com/aws/aws-sdk-go-v2/service/dynamodb"
	"github.com/aws/aws-sdk-go-v2/service/dynamodb/types"
	"github.com/stretchr/testify/require"

	"github.com/turnbook/turnbook/internal/awstest"
	"github.com/turnbook/turnbook/internal/stackspec"
)

type item = map[string]types.AttributeValue

func (c *cloud) tableName(t testing.TB) *string {
	return new(c.template.value(t, c.functions["reconcile"].properties.Environment.Variables[stackspec.EnvTable]))
}

// items returns the items whose partition starts with a prefix.
func (c *cloud) items(t testing.TB, prefix string) []item {
	found, err := dynamodb.NewFromConfig(awstest.Config()).Scan(t.Context(), &dynamodb.ScanInput{
		TableName:                 c.tableName(t),
		FilterExpression:          new("begins_with(pk, :prefix)"),
		ExpressionAttributeValues: item{":prefix": &types.AttributeValueMemberS{Value: prefix}},
	})
	require.NoError(t, err)
	return found.Items
}

func (c *cloud) removal(t testing.TB, row item) types.TransactWriteItem {
	key := item{"pk": row["pk"], "sk": row["sk"]}
	return types.TransactWriteItem{Delete: &types.Delete{TableName: c.tableName(t), Key: key}}
}

func (c *cloud) transact(t testing.TB, writes ...types.TransactWriteItem) {
	_, err := dynamodb.NewFromConfig(awstest.Config()).TransactWriteItems(t.Context(),
		&dynamodb.TransactWriteItemsInput{TransactItems: writes})
	require.NoError(t, err)
}

// ageRows moves a tenant's rows of the bill back in time, to spare the minutes for which they are left to land.
func (c *cloud) ageRows(t testing.TB, tenant string) {
	var moves []types.TransactWriteItem
	for _, row := range c.items(t, "u#"+tenant+"#") {
		moves = append(moves, c.removal(t, row))
		at, rest, _ := strings.Cut(row["sk"].(*types.AttributeValueMemberS).Value, "#")
		millis, err := strconv.ParseInt(at, 10, 64)
		require.NoError(t, err)
		row["sk"] = &types.AttributeValueMemberS{Value: fmt.Sprint(millis-(4*time.Minute).Milliseconds(), "#", rest)}
		moves = append(moves, types.TransactWriteItem{Put: &types.Put{TableName: c.tableName(t), Item: row}})
	}
	c.transact(t, moves...)
}
