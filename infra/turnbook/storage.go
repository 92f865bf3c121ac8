package turnbook

import (
	"github.com/aws/aws-cdk-go/awscdk/v2"
	"github.com/aws/aws-cdk-go/awscdk/v2/awsdynamodb"
	"github.com/aws/aws-cdk-go/awscdk/v2/awss3"

	"github.com/turnbook/turnbook/internal/stackspec"
)

// keepData outlives the stack, unless the deploy that made it is rolled back, when there is no data to keep.
const keepData = awscdk.RemovalPolicy_RETAIN_ON_UPDATE_OR_DELETE

func (b *builder) addStorage() {
	text := func(name string) *awsdynamodb.Attribute {
		return &awsdynamodb.Attribute{Name: &name, Type: awsdynamodb.AttributeType_STRING}
	}
	tableEncryption := awsdynamodb.TableEncryption("")
	bucketEncryption := awss3.BucketEncryption_S3_MANAGED
	if b.EncryptionKey != nil {
		tableEncryption = awsdynamodb.TableEncryption_CUSTOMER_MANAGED
		bucketEncryption = awss3.BucketEncryption_KMS
	}
	b.table = awsdynamodb.NewTable(b.scope, new("Table"), &awsdynamodb.TableProps{
		PartitionKey:        text(stackspec.PartitionKey),
		SortKey:             text(stackspec.SortKey),
		Encryption:          tableEncryption,
		EncryptionKey:       b.EncryptionKey,
		WarmThroughput:      b.warmFor(30, 32),
		BillingMode:         awsdynamodb.BillingMode_PAY_PER_REQUEST,
		TimeToLiveAttribute: new(stackspec.ExpiresAt),
		PointInTimeRecoverySpecification: &awsdynamodb.PointInTimeRecoverySpecification{
			PointInTimeRecoveryEnabled: new(true),
		},
		RemovalPolicy: keepData,
	})
	b.table.AddGlobalSecondaryIndex(&awsdynamodb.GlobalSecondaryIndexProps{
		IndexName:      new(stackspec.DueIndex),
		WarmThroughput: b.warmFor(1, 3),
		ProjectionType: awsdynamodb.ProjectionType_KEYS_ONLY,
		PartitionKey:   text(stackspec.DueShard),
		SortKey:        &awsdynamodb.Attribute{Name: new(stackspec.DueAt), Type: awsdynamodb.AttributeType_NUMBER},
	})
	b.table.AddGlobalSecondaryIndex(&awsdynamodb.GlobalSecondaryIndexProps{
		IndexName:      new(stackspec.ListIndex),
		WarmThroughput: b.warmFor(1, 6),
		ProjectionType: awsdynamodb.ProjectionType_KEYS_ONLY,
		PartitionKey:   text(stackspec.ListKey),
		SortKey:        text(stackspec.ListOrder),
	})

	b.bucket = awss3.NewBucket(b.scope, new("Bucket"), &awss3.BucketProps{
		BlockPublicAccess: awss3.BlockPublicAccess_BLOCK_ALL(),
		Encryption:        bucketEncryption,
		EncryptionKey:     b.EncryptionKey,
		BucketKeyEnabled:  new(b.EncryptionKey != nil),
		EnforceSSL:        new(true),
		RemovalPolicy:     keepData,
	})
}
