//go:build aws

package scenario

import (
	"testing"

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
