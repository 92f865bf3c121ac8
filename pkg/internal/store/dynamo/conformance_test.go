//go:build aws

package dynamo_test

import (
	"testing"

	"github.com/turnbook/turnbook/internal/awstest"
	"github.com/turnbook/turnbook/pkg/internal/blob/s3blob"
	"github.com/turnbook/turnbook/pkg/internal/store"
	"github.com/turnbook/turnbook/pkg/internal/store/dynamo"
	"github.com/turnbook/turnbook/pkg/internal/store/storetest"
)

func TestConformance(t *testing.T) {
	defer awstest.Start()()
	storetest.Run(t, func(t *testing.T) store.Store { return dynamo.New(awstest.Config(), awstest.NewTable(t)) })
	storetest.RunBlobs(t, s3blob.New(awstest.Config(), awstest.NewBucket(t)))
}
