AWSTemplateFormatVersion: "2010-09-09"
Description: The least-privilege roles and the security group that ray_cluster.yaml names.

Parameters:
  Bucket:
    Type: String
    Description: The bucket of RAYOLO_HOME. Nodes write only below HomePrefix, and read below that and DataPrefix.
  HomePrefix:
    Type: String
    Default: rayolo
  DataPrefix:
    Type: String
    Default: datasets
  Vpc:
    Type: AWS::EC2::VPC::Id
  OperatorCidr:
    Type: String
    Description: Who may reach SSH, such as 203.0.113.7/32.
    AllowedPattern: ^(\d{1,3}\.){3}\d{1,3}/(1[6-9]|2\d|3[0-2])$
    ConstraintDescription: must be a network of /16 or smaller

Resources:
  NodePolicy:
    Type: AWS::IAM::ManagedPolicy
    Properties:
      PolicyDocument:
        Version: "2012-10-17"
        Statement:
          # With a prefix condition here, S3 would answer 403 and not 404 for a key that does not exist yet.
          - Sid: ListTheBucket
            Effect: Allow
            Action: [s3:ListBucket]
            Resource: {Fn::Sub: "arn:${AWS::Partition}:s3:::${Bucket}"}
          - Sid: ReadDatasets
            Effect: Allow
            Action: [s3:GetObject]
            Resource: {Fn::Sub: "arn:${AWS::Partition}:s3:::${Bucket}/${DataPrefix}/*"}
          - Sid: KeepSnapshotsRunsAndModels
            Effect: Allow
            Action: [s3:GetObject, s3:PutObject, s3:DeleteObject, s3:AbortMultipartUpload]
            Resource: {Fn::Sub: "arn:${AWS::Partition}:s3:::${Bucket}/${HomePrefix}/*"}
          # For a bucket that is encrypted with a KMS key. Only S3 may use a key this way, and only for this bucket.
          - Sid: UseTheBucketsKey
            Effect: Allow
            Action: [kms:Decrypt, kms:GenerateDataKey]
            Resource: {Fn::Sub: "arn:${AWS::Partition}:kms:*:*:key/*"}
            Condition:
              StringLike:
                kms:ViaService: s3.*.amazonaws.com
                kms:EncryptionContext:aws:s3:arn:  # the bucket if it has an S3 Bucket Key, and else the object
                  - Fn::Sub: arn:${AWS::Partition}:s3:::${Bucket}
                  - Fn::Sub: arn:${AWS::Partition}:s3:::${Bucket}/*
          - Sid: LogInToTheImageRegistry
            Effect: Allow
            Action: [ecr:GetAuthorizationToken]
            Resource: "*"  # this action takes no resource
          - Sid: PullTheImage
            Effect: Allow
            Action: [ecr:BatchCheckLayerAvailability, ecr:BatchGetImage, ecr:GetDownloadUrlForLayer]
            Resource: {Fn::Sub: "arn:${AWS::Partition}:ecr:${AWS::Region}:${AWS::AccountId}:repository/rayolo"}

  HeadPolicy:
    Type: AWS::IAM::ManagedPolicy
    Properties:
      PolicyDocument:
        Version: "2012-10-17"
        Statement:
          - Sid: SeeInstances
            Effect: Allow
            Action: [ec2:DescribeInstances, ec2:DescribeInstanceTypes, ec2:DescribeImages]
            Resource: "*"  # these actions take no resource
          - Sid: LaunchOnlyThisClustersInstances
            Effect: Allow
            Action: [ec2:RunInstances]
            Resource: {Fn::Sub: "arn:${AWS::Partition}:ec2:${AWS::Region}:${AWS::AccountId}:instance/*"}
            Condition:
              StringEquals: {aws:RequestTag/ray-cluster-name: rayolo}
          - Sid: UseWhatALaunchNeeds
            Effect: Allow
            Action: [ec2:RunInstances]
            Resource:
              - Fn::Sub: arn:${AWS::Partition}:ec2:${AWS::Region}::image/*
              - Fn::Sub: arn:${AWS::Partition}:ec2:${AWS::Region}:${AWS::AccountId}:key-pair/ray-autoscaler*
              - Fn::Sub: arn:${AWS::Partition}:ec2:${AWS::Region}:${AWS::AccountId}:network-interface/*
              - Fn::Sub: arn:${AWS::Partition}:ec2:${AWS::Region}:${AWS::AccountId}:security-group/${Nodes}
              - Fn::Sub: arn:${AWS::Partition}:ec2:${AWS::Region}:${AWS::AccountId}:spot-instances-request/*
              - Fn::Sub: arn:${AWS::Partition}:ec2:${AWS::Region}:${AWS::AccountId}:subnet/*
              - Fn::Sub: arn:${AWS::Partition}:ec2:${AWS::Region}:${AWS::AccountId}:volume/*
          - Sid: TagAtLaunch
            Effect: Allow
            Action: [ec2:CreateTags]
            Resource: {Fn::Sub: "arn:${AWS::Partition}:ec2:${AWS::Region}:${AWS::AccountId}:instance/*"}
            Condition:
              StringEquals: {ec2:CreateAction: RunInstances}
          - Sid: ManageOnlyThisClustersInstances
            Effect: Allow
            Action: [ec2:CreateTags, ec2:TerminateInstances]
            Resource: {Fn::Sub: "arn:${AWS::Partition}:ec2:${AWS::Region}:${AWS::AccountId}:instance/*"}
            Condition:
              StringEquals: {aws:ResourceTag/ray-cluster-name: rayolo}
          - Sid: GiveWorkersTheirRole
            Effect: Allow
            Action: [iam:PassRole]
            Resource: {Fn::GetAtt: [WorkerRole, Arn]}
            Condition:
              StringEquals: {iam:PassedToService: ec2.amazonaws.com}
          - Sid: ReadTheDatabaseUri
            Effect: Allow
            Action: [ssm:GetParameter]
            Resource:
              Fn::Sub: arn:${AWS::Partition}:ssm:${AWS::Region}:${AWS::AccountId}:parameter/rayolo/mlflow-database

  HeadRole:
    Type: AWS::IAM::Role
    Properties:
      AssumeRolePolicyDocument:
        Version: "2012-10-17"
        Statement: [{Effect: Allow, Principal: {Service: ec2.amazonaws.com}, Action: [sts:AssumeRole]}]
      ManagedPolicyArns: [{Ref: NodePolicy}, {Ref: HeadPolicy}]

  WorkerRole:
    Type: AWS::IAM::Role
    Properties:
      AssumeRolePolicyDocument:
        Version: "2012-10-17"
        Statement: [{Effect: Allow, Principal: {Service: ec2.amazonaws.com}, Action: [sts:AssumeRole]}]
      ManagedPolicyArns: [{Ref: NodePolicy}]

  HeadProfile:
    Type: AWS::IAM::InstanceProfile
    Properties: {InstanceProfileName: rayolo-head, Roles: [{Ref: HeadRole}]}

  WorkerProfile:
    Type: AWS::IAM::InstanceProfile
    Properties: {InstanceProfileName: rayolo-worker, Roles: [{Ref: WorkerRole}]}

  Nodes:
    Type: AWS::EC2::SecurityGroup
    Properties:
      GroupDescription: The nodes of the rayolo cluster
      VpcId: {Ref: Vpc}
      SecurityGroupIngress: [{IpProtocol: tcp, FromPort: 22, ToPort: 22, CidrIp: {Ref: OperatorCidr}}]

  NodesReachEachOther:
    Type: AWS::EC2::SecurityGroupIngress
    Properties: {GroupId: {Ref: Nodes}, SourceSecurityGroupId: {Ref: Nodes}, IpProtocol: "-1"}

Outputs:
  SecurityGroup:
    Value: {Ref: Nodes}
  NodePolicy:
    Description: Also what the role of Kubernetes pods needs.
    Value: {Ref: NodePolicy}
