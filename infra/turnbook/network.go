package turnbook

import (
	"github.com/aws/aws-cdk-go/awscdk/v2/awsec2"
	"github.com/aws/aws-cdk-go/awscdk/v2/awsiam"
	"github.com/aws/aws-cdk-go/awscdk/v2/awslambda"
	"github.com/aws/jsii-runtime-go"
)

// joinNetwork puts a function in the VPC.
func (b *builder) joinNetwork(props *awslambda.FunctionProps, role awsiam.Role) {
	if b.securityGroups == nil {
		b.securityGroups = b.Network.SecurityGroups
	}
	if len(b.securityGroups) == 0 {
		group := awsec2.NewSecurityGroup(b.scope, new("SecurityGroup"), &awsec2.SecurityGroupProps{Vpc: b.Network.VPC})
		b.securityGroups = []awsec2.ISecurityGroup{group}
	}
	props.Vpc = b.Network.VPC
	props.VpcSubnets = b.Network.Subnets
	props.SecurityGroups = &b.securityGroups

	// Lambda manages its network interfaces under the function's role, and needs these actions on every resource.
	actions := jsii.Strings(
		"ec2:CreateNetworkInterface", "ec2:DescribeNetworkInterfaces", "ec2:DeleteNetworkInterface",
		"ec2:DescribeSubnets", "ec2:AssignPrivateIpAddresses", "ec2:UnassignPrivateIpAddresses",
	)
	role.AddToPolicy(awsiam.NewPolicyStatement(&awsiam.PolicyStatementProps{
		Actions: actions, Resources: jsii.Strings("*"),
	}))
	// Only the calls of the function's own code have this key, so Lambda keeps the actions and the code does not.
	role.AddToPolicy(awsiam.NewPolicyStatement(&awsiam.PolicyStatementProps{
		Effect: awsiam.Effect_DENY, Actions: actions, Resources: jsii.Strings("*"),
		Conditions: &map[string]any{"Null": map[string]any{"lambda:SourceFunctionArn": "false"}},
	}))
}
