//go:build aws

package scenario

import (
	"hash/crc32"
	"strings"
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

// sample gives each test one driver, by its name, because moto is slow and no driver knows which store it is on.
func sample(t *testing.T, kinds []string) []string {
	return []string{kinds[crc32.ChecksumIEEE([]byte(t.Name()))%uint32(len(kinds))]}
}

// sampled strikes with a kill at every third moment, and in the other ways at every seventh. Both fall before and after by turns.
func sampled(t *testing.T, step int) bool {
	if strings.Contains(t.Name(), "Killed") {
		return step%3 == 0
	}
	return step%7 == 0
}
