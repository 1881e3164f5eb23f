; Generated from c/machine.c by `make native`. Do not edit.

%struct.Site = type { i64, i64, i64, i64, i64, i64, i64 }
%struct.Access = type { i64, i32, i16, i16, i64 }
%struct.Shadow = type { i32, i32, i16, i16, i8 }
%struct.Copy = type { ptr, ptr, i32, i32, i32 }

@launch = internal unnamed_addr global ptr null, align 8
@current = internal unnamed_addr global ptr null, align 8
@block = internal unnamed_addr global i64 0, align 8
@phase = internal unnamed_addr global i32 1, align 4
@block_coordinates = internal unnamed_addr global [3 x i32] zeroinitializer, align 4
@abandon = internal global [64 x i64] zeroinitializer, align 16
@scheduler = internal global [64 x i64] zeroinitializer, align 16

; Function Attrs: nounwind uwtable
define void @tw_gpu_access(i32 noundef %0, ptr noundef %1, ptr noundef %2, i32 noundef %3) local_unnamed_addr #0 {
  %5 = load ptr, ptr @launch, align 8
  %6 = getelementptr inbounds nuw i8, ptr %5, i64 80
  %7 = load ptr, ptr %6, align 8
  %8 = sext i32 %0 to i64
  %9 = getelementptr inbounds %struct.Site, ptr %7, i64 %8
  %10 = ptrtoint ptr %2 to i64
  %11 = getelementptr inbounds nuw i8, ptr %9, i64 16
  %12 = load i64, ptr %11, align 8
  %13 = add nsw i64 %12, -1
  %14 = and i64 %13, %10
  %15 = icmp eq i64 %14, 0
  br i1 %15, label %17, label %16

16:                                               ; preds = %4
  tail call fastcc void @fail(i32 noundef 4, i64 noundef %8) #14
  unreachable

17:                                               ; preds = %4
  %18 = icmp eq i32 %3, 0
  br i1 %18, label %83, label %19

19:                                               ; preds = %17
  %20 = icmp ult ptr %2, %1
  br i1 %20, label %28, label %21

21:                                               ; preds = %19
  %22 = getelementptr inbounds nuw i8, ptr %9, i64 8
  %23 = load i64, ptr %22, align 8
  %24 = getelementptr inbounds i8, ptr %2, i64 %23
  %25 = load i64, ptr %9, align 8
  %26 = getelementptr inbounds i8, ptr %1, i64 %25
  %27 = icmp ugt ptr %24, %26
  br i1 %27, label %28, label %29

28:                                               ; preds = %21, %19
  tail call fastcc void @fail(i32 noundef 3, i64 noundef %8) #14
  unreachable

29:                                               ; preds = %21
  %30 = load ptr, ptr @current, align 8
  %31 = getelementptr inbounds nuw i8, ptr %30, i64 12
  %32 = load i32, ptr %31, align 4
  %33 = and i32 %32, 31
  %34 = zext nneg i32 %33 to i64
  %35 = getelementptr inbounds nuw i8, ptr %9, i64 24
  %36 = load i64, ptr %35, align 8
  %37 = icmp sgt i64 %36, %34
  br i1 %37, label %38, label %83

38:                                               ; preds = %29
  %39 = getelementptr inbounds nuw i8, ptr %9, i64 32
  %40 = load i64, ptr %39, align 8
  %41 = icmp eq i64 %40, 0
  br i1 %41, label %46, label %42

42:                                               ; preds = %38
  %43 = getelementptr inbounds nuw i8, ptr %9, i64 40
  %44 = load i64, ptr %43, align 8
  %45 = icmp ne i64 %44, 0
  tail call fastcc void @touch_shared(ptr noundef %2, i64 noundef %23, i1 noundef zeroext %45, i64 noundef %8) #15
  br label %46

46:                                               ; preds = %42, %38
  %47 = load i64, ptr @block, align 8
  %48 = icmp eq i64 %47, 0
  br i1 %48, label %49, label %83

49:                                               ; preds = %46
  %50 = getelementptr inbounds nuw i8, ptr %9, i64 48
  %51 = load i64, ptr %50, align 8
  %52 = icmp eq i64 %51, 0
  br i1 %52, label %83, label %53

53:                                               ; preds = %49
  %54 = load ptr, ptr @launch, align 8
  %55 = getelementptr inbounds nuw i8, ptr %54, i64 104
  %56 = load i64, ptr %55, align 8
  %57 = getelementptr inbounds nuw i8, ptr %54, i64 96
  %58 = load i64, ptr %57, align 8
  %59 = icmp slt i64 %56, %58
  br i1 %59, label %60, label %83

60:                                               ; preds = %53
  %61 = load i64, ptr %39, align 8
  %62 = icmp eq i64 %61, 0
  br i1 %62, label %66, label %63

63:                                               ; preds = %60
  %64 = getelementptr inbounds nuw i8, ptr %54, i64 64
  %65 = load ptr, ptr %64, align 8
  br label %66

66:                                               ; preds = %60, %63
  %67 = phi ptr [ %65, %63 ], [ %1, %60 ]
  %68 = ptrtoint ptr %67 to i64
  %69 = sub i64 %10, %68
  %70 = getelementptr inbounds nuw i8, ptr %54, i64 88
  %71 = load ptr, ptr %70, align 8
  %72 = add nsw i64 %56, 1
  store i64 %72, ptr %55, align 8
  %73 = getelementptr inbounds %struct.Access, ptr %71, i64 %56
  %74 = load i32, ptr @phase, align 4
  %75 = load ptr, ptr @current, align 8
  %76 = getelementptr inbounds nuw i8, ptr %75, i64 12
  %77 = load i32, ptr %76, align 4
  %78 = trunc i32 %77 to i16
  store i64 %69, ptr %73, align 8
  %79 = getelementptr inbounds nuw i8, ptr %73, i64 8
  store i32 %74, ptr %79, align 8
  %80 = getelementptr inbounds nuw i8, ptr %73, i64 12
  store i16 %78, ptr %80, align 4
  %81 = getelementptr inbounds nuw i8, ptr %73, i64 14
  store i16 0, ptr %81, align 2
  %82 = getelementptr inbounds nuw i8, ptr %73, i64 16
  store i64 %8, ptr %82, align 8
  br label %83

83:                                               ; preds = %46, %49, %53, %66, %29, %17
  ret void
}

; Function Attrs: mustprogress nocallback nofree nosync nounwind willreturn memory(argmem: readwrite)
declare void @llvm.lifetime.start.p0(i64 immarg, ptr nocapture) #1

; Function Attrs: noreturn nounwind uwtable
define internal fastcc void @fail(i32 noundef range(i32 1, 9) %0, i64 noundef range(i64 -2147483648, 2147483648) %1) unnamed_addr #2 {
  %3 = zext nneg i32 %0 to i64
  %4 = load ptr, ptr @launch, align 8
  %5 = getelementptr inbounds nuw i8, ptr %4, i64 160
  store i64 %3, ptr %5, align 8
  %6 = getelementptr inbounds nuw i8, ptr %4, i64 168
  store i64 %1, ptr %6, align 8
  tail call void @_longjmp(ptr noundef nonnull @abandon, i32 noundef 1) #16
  unreachable
}

; Function Attrs: nounwind uwtable
define internal fastcc void @touch_shared(ptr noundef %0, i64 noundef %1, i1 noundef zeroext %2, i64 noundef range(i64 -2147483648, 2147483648) %3) unnamed_addr #0 {
  %5 = load ptr, ptr @launch, align 8
  %6 = getelementptr inbounds nuw i8, ptr %5, i64 64
  %7 = load ptr, ptr %6, align 8
  %8 = ptrtoint ptr %0 to i64
  %9 = ptrtoint ptr %7 to i64
  %10 = sub i64 %8, %9
  %11 = icmp ugt i64 %10, 262143
  br i1 %11, label %69, label %12

12:                                               ; preds = %4
  %13 = add i64 %10, %1
  %14 = getelementptr inbounds nuw i8, ptr %5, i64 72
  %15 = load i64, ptr %14, align 8
  %16 = icmp ugt i64 %13, %15
  br i1 %16, label %17, label %18

17:                                               ; preds = %12
  tail call fastcc void @fail(i32 noundef 3, i64 noundef range(i64 -2147483648, 2147483648) %3) #14
  unreachable

18:                                               ; preds = %12
  %19 = getelementptr inbounds nuw i8, ptr %5, i64 128
  %20 = load ptr, ptr %19, align 8
  %21 = load ptr, ptr @current, align 8
  %22 = getelementptr inbounds nuw i8, ptr %21, i64 12
  %23 = load i32, ptr %22, align 4
  %24 = trunc i32 %23 to i16
  %25 = icmp eq ptr %20, null
  br i1 %25, label %69, label %26

26:                                               ; preds = %18
  %27 = load i32, ptr @phase, align 4
  %28 = icmp eq i64 %1, 0
  br i1 %28, label %69, label %29

29:                                               ; preds = %26
  %30 = getelementptr inbounds nuw %struct.Shadow, ptr %20, i64 %10
  br label %31

31:                                               ; preds = %29, %66
  %32 = phi i64 [ %1, %29 ], [ %34, %66 ]
  %33 = phi ptr [ %30, %29 ], [ %67, %66 ]
  %34 = add nsw i64 %32, -1
  %35 = load i32, ptr %33, align 4
  %36 = icmp eq i32 %35, %27
  br i1 %36, label %37, label %41

37:                                               ; preds = %31
  %38 = getelementptr inbounds nuw i8, ptr %33, i64 8
  %39 = load i16, ptr %38, align 4
  %40 = icmp ne i16 %39, %24
  br label %41

41:                                               ; preds = %37, %31
  %42 = phi i1 [ false, %31 ], [ %40, %37 ]
  %43 = getelementptr inbounds nuw i8, ptr %33, i64 12
  %44 = load i8, ptr %43, align 4, !range !5, !noundef !6
  %45 = trunc nuw i8 %44 to i1
  br i1 %45, label %46, label %47

46:                                               ; preds = %41
  tail call fastcc void @fail(i32 noundef 6, i64 noundef %3) #14
  unreachable

47:                                               ; preds = %41
  %48 = getelementptr inbounds nuw i8, ptr %33, i64 4
  %49 = load i32, ptr %48, align 4
  %50 = icmp eq i32 %49, %27
  br i1 %50, label %51, label %57

51:                                               ; preds = %47
  %52 = getelementptr inbounds nuw i8, ptr %33, i64 10
  %53 = load i16, ptr %52, align 2
  %54 = icmp ne i16 %53, %24
  %55 = select i1 %2, i1 %42, i1 false
  %56 = select i1 %54, i1 true, i1 %55
  br i1 %56, label %59, label %60

57:                                               ; preds = %47
  %58 = select i1 %2, i1 %42, i1 false
  br i1 %58, label %59, label %60

59:                                               ; preds = %57, %51
  tail call fastcc void @fail(i32 noundef 5, i64 noundef %3) #14
  unreachable

60:                                               ; preds = %51, %57
  br i1 %2, label %61, label %63

61:                                               ; preds = %60
  store i32 %27, ptr %48, align 4
  %62 = getelementptr inbounds nuw i8, ptr %33, i64 10
  store i16 %24, ptr %62, align 2
  br label %66

63:                                               ; preds = %60
  store i32 %27, ptr %33, align 4
  %64 = select i1 %42, i16 -1, i16 %24
  %65 = getelementptr inbounds nuw i8, ptr %33, i64 8
  store i16 %64, ptr %65, align 4
  br label %66

66:                                               ; preds = %63, %61
  %67 = getelementptr inbounds nuw i8, ptr %33, i64 16
  %68 = icmp eq i64 %34, 0
  br i1 %68, label %69, label %31

69:                                               ; preds = %66, %26, %4, %18
  ret void
}

; Function Attrs: mustprogress nocallback nofree nosync nounwind willreturn memory(argmem: readwrite)
declare void @llvm.lifetime.end.p0(i64 immarg, ptr nocapture) #1

; Function Attrs: nounwind uwtable
define void @tw_gpu_copy(ptr noundef %0, ptr noundef %1, i32 noundef %2, i32 noundef %3) local_unnamed_addr #0 {
  %5 = ptrtoint ptr %0 to i64
  %6 = ptrtoint ptr %1 to i64
  %7 = or i64 %6, %5
  %8 = add i32 %2, -1
  %9 = zext i32 %8 to i64
  %10 = and i64 %7, %9
  %11 = icmp eq i64 %10, 0
  br i1 %11, label %13, label %12

12:                                               ; preds = %4
  tail call fastcc void @fail(i32 noundef 4, i64 noundef -1) #14
  unreachable

13:                                               ; preds = %4
  %14 = load ptr, ptr @current, align 8
  %15 = getelementptr inbounds nuw i8, ptr %14, i64 68
  %16 = load i32, ptr %15, align 4
  %17 = getelementptr inbounds nuw i8, ptr %14, i64 64
  %18 = load i32, ptr %17, align 16
  %19 = sub i32 %16, %18
  %20 = icmp eq i32 %19, 1024
  br i1 %20, label %21, label %22

21:                                               ; preds = %13
  tail call fastcc void @fail(i32 noundef 8, i64 noundef -1) #14
  unreachable

22:                                               ; preds = %13
  %23 = getelementptr inbounds nuw i8, ptr %14, i64 592
  %24 = add i32 %16, 1
  store i32 %24, ptr %15, align 4
  %25 = and i32 %16, 1023
  %26 = zext nneg i32 %25 to i64
  %27 = getelementptr inbounds nuw %struct.Copy, ptr %23, i64 %26
  %28 = getelementptr inbounds nuw i8, ptr %14, i64 72
  %29 = load i32, ptr %28, align 8
  store ptr %0, ptr %27, align 8
  %30 = getelementptr inbounds nuw i8, ptr %27, i64 8
  store ptr %1, ptr %30, align 8
  %31 = getelementptr inbounds nuw i8, ptr %27, i64 16
  store i32 %2, ptr %31, align 8
  %32 = getelementptr inbounds nuw i8, ptr %27, i64 20
  store i32 %3, ptr %32, align 4
  %33 = getelementptr inbounds nuw i8, ptr %27, i64 24
  store i32 %29, ptr %33, align 8
  %34 = getelementptr inbounds nuw i8, ptr %27, i64 28
  store i32 0, ptr %34, align 4
  %35 = load ptr, ptr @launch, align 8
  %36 = getelementptr inbounds nuw i8, ptr %35, i64 64
  %37 = load ptr, ptr %36, align 8
  %38 = ptrtoint ptr %37 to i64
  %39 = sub i64 %5, %38
  %40 = icmp ugt i64 %39, 262143
  %41 = zext i32 %2 to i64
  br i1 %40, label %62, label %42

42:                                               ; preds = %22
  %43 = add nuw nsw i64 %39, %41
  %44 = getelementptr inbounds nuw i8, ptr %35, i64 72
  %45 = load i64, ptr %44, align 8
  %46 = icmp ugt i64 %43, %45
  br i1 %46, label %47, label %48

47:                                               ; preds = %42
  tail call fastcc void @fail(i32 noundef 3, i64 noundef -1) #14
  unreachable

48:                                               ; preds = %42
  %49 = getelementptr inbounds nuw i8, ptr %35, i64 128
  %50 = load ptr, ptr %49, align 8
  %51 = getelementptr inbounds nuw %struct.Shadow, ptr %50, i64 %39
  %52 = icmp eq ptr %50, null
  br i1 %52, label %62, label %53

53:                                               ; preds = %48
  %54 = icmp eq i32 %2, 0
  br i1 %54, label %62, label %55

55:                                               ; preds = %53, %55
  %56 = phi i64 [ %58, %55 ], [ 0, %53 ]
  %57 = getelementptr inbounds nuw %struct.Shadow, ptr %51, i64 %56, i32 4
  store i8 1, ptr %57, align 4
  %58 = add nuw nsw i64 %56, 1
  %59 = load i32, ptr %31, align 8
  %60 = zext i32 %59 to i64
  %61 = icmp samesign ult i64 %58, %60
  br i1 %61, label %55, label %62

62:                                               ; preds = %55, %22, %53, %48
  %63 = phi i64 [ 0, %53 ], [ %41, %48 ], [ %41, %22 ], [ %41, %55 ]
  tail call void @llvm.memset.p0.i64(ptr align 1 %0, i8 -1, i64 %63, i1 false)
  ret void
}

; Function Attrs: mustprogress nocallback nofree nounwind willreturn memory(argmem: write)
declare void @llvm.memset.p0.i64(ptr nocapture writeonly, i8, i64, i1 immarg) #3

; Function Attrs: mustprogress nofree norecurse nosync nounwind willreturn memory(readwrite, inaccessiblemem: none) uwtable
define void @tw_gpu_commit() local_unnamed_addr #4 {
  %1 = load ptr, ptr @current, align 8
  %2 = getelementptr inbounds nuw i8, ptr %1, i64 72
  %3 = load i32, ptr %2, align 8
  %4 = add i32 %3, 1
  store i32 %4, ptr %2, align 8
  ret void
}

; Function Attrs: nounwind uwtable
define void @tw_gpu_wait(i32 noundef %0) local_unnamed_addr #0 {
  %2 = load ptr, ptr @current, align 8
  %3 = getelementptr inbounds nuw i8, ptr %2, i64 64
  %4 = load i32, ptr %3, align 16
  %5 = getelementptr inbounds nuw i8, ptr %2, i64 68
  %6 = load i32, ptr %5, align 4
  %7 = icmp eq i32 %4, %6
  br i1 %7, label %89, label %8

8:                                                ; preds = %1, %81
  %9 = phi i32 [ %85, %81 ], [ %4, %1 ]
  %10 = phi ptr [ %82, %81 ], [ %2, %1 ]
  %11 = getelementptr inbounds nuw i8, ptr %10, i64 592
  %12 = and i32 %9, 1023
  %13 = zext nneg i32 %12 to i64
  %14 = getelementptr inbounds nuw %struct.Copy, ptr %11, i64 %13
  %15 = getelementptr inbounds nuw i8, ptr %10, i64 72
  %16 = load i32, ptr %15, align 8
  %17 = getelementptr inbounds nuw i8, ptr %14, i64 24
  %18 = load i32, ptr %17, align 8
  %19 = sub i32 %16, %18
  %20 = icmp ugt i32 %19, %0
  br i1 %20, label %21, label %89

21:                                               ; preds = %8
  %22 = load ptr, ptr %14, align 8
  %23 = getelementptr inbounds nuw i8, ptr %14, i64 16
  %24 = load ptr, ptr @launch, align 8
  %25 = getelementptr inbounds nuw i8, ptr %24, i64 64
  %26 = load ptr, ptr %25, align 8
  %27 = ptrtoint ptr %22 to i64
  %28 = ptrtoint ptr %26 to i64
  %29 = sub i64 %27, %28
  %30 = icmp ugt i64 %29, 262143
  %31 = load i32, ptr %23, align 8
  br i1 %30, label %55, label %32

32:                                               ; preds = %21
  %33 = zext i32 %31 to i64
  %34 = add nuw nsw i64 %29, %33
  %35 = getelementptr inbounds nuw i8, ptr %24, i64 72
  %36 = load i64, ptr %35, align 8
  %37 = icmp ugt i64 %34, %36
  br i1 %37, label %38, label %39

38:                                               ; preds = %32
  tail call fastcc void @fail(i32 noundef 3, i64 noundef -1) #14
  unreachable

39:                                               ; preds = %32
  %40 = getelementptr inbounds nuw i8, ptr %24, i64 128
  %41 = load ptr, ptr %40, align 8
  %42 = getelementptr inbounds nuw %struct.Shadow, ptr %41, i64 %29
  %43 = icmp eq ptr %41, null
  br i1 %43, label %55, label %44

44:                                               ; preds = %39
  %45 = icmp eq i32 %31, 0
  br i1 %45, label %55, label %46

46:                                               ; preds = %44, %46
  %47 = phi i64 [ %49, %46 ], [ 0, %44 ]
  %48 = getelementptr inbounds nuw %struct.Shadow, ptr %42, i64 %47, i32 4
  store i8 0, ptr %48, align 4
  %49 = add nuw nsw i64 %47, 1
  %50 = load i32, ptr %23, align 8
  %51 = zext i32 %50 to i64
  %52 = icmp samesign ult i64 %49, %51
  br i1 %52, label %46, label %53

53:                                               ; preds = %46
  %54 = load ptr, ptr %14, align 8
  br label %55

55:                                               ; preds = %53, %44, %21, %39
  %56 = phi i32 [ %50, %53 ], [ 0, %44 ], [ %31, %21 ], [ %31, %39 ]
  %57 = phi ptr [ %54, %53 ], [ %22, %44 ], [ %22, %21 ], [ %22, %39 ]
  %58 = zext i32 %56 to i64
  tail call fastcc void @touch_shared(ptr noundef %57, i64 noundef %58, i1 noundef zeroext true, i64 noundef -1) #15
  %59 = load i32, ptr %23, align 8
  %60 = icmp eq i32 %59, 0
  br i1 %60, label %81, label %61

61:                                               ; preds = %55
  %62 = getelementptr inbounds nuw i8, ptr %14, i64 20
  %63 = getelementptr inbounds nuw i8, ptr %14, i64 8
  br label %64

64:                                               ; preds = %61, %73
  %65 = phi i64 [ 0, %61 ], [ %77, %73 ]
  %66 = load i32, ptr %62, align 4
  %67 = zext i32 %66 to i64
  %68 = icmp samesign ult i64 %65, %67
  br i1 %68, label %69, label %73

69:                                               ; preds = %64
  %70 = load ptr, ptr %63, align 8
  %71 = getelementptr inbounds nuw i8, ptr %70, i64 %65
  %72 = load i8, ptr %71, align 1
  br label %73

73:                                               ; preds = %64, %69
  %74 = phi i8 [ %72, %69 ], [ 0, %64 ]
  %75 = load ptr, ptr %14, align 8
  %76 = getelementptr inbounds nuw i8, ptr %75, i64 %65
  store i8 %74, ptr %76, align 1
  %77 = add nuw nsw i64 %65, 1
  %78 = load i32, ptr %23, align 8
  %79 = zext i32 %78 to i64
  %80 = icmp samesign ult i64 %77, %79
  br i1 %80, label %64, label %81, !llvm.loop !7

81:                                               ; preds = %73, %55
  %82 = load ptr, ptr @current, align 8
  %83 = getelementptr inbounds nuw i8, ptr %82, i64 64
  %84 = load i32, ptr %83, align 16
  %85 = add i32 %84, 1
  store i32 %85, ptr %83, align 16
  %86 = getelementptr inbounds nuw i8, ptr %82, i64 68
  %87 = load i32, ptr %86, align 4
  %88 = icmp eq i32 %85, %87
  br i1 %88, label %89, label %8, !llvm.loop !10

89:                                               ; preds = %81, %8, %1
  ret void
}

; Function Attrs: nounwind uwtable
define void @tw_gpu_multiply(i32 noundef %0, ptr noundef %1, i32 noundef %2, i32 noundef %3, i32 noundef %4, i32 noundef %5) local_unnamed_addr #0 {
  %7 = load ptr, ptr @current, align 8
  %8 = getelementptr inbounds nuw i8, ptr %7, i64 32
  store ptr @multiply, ptr %8, align 16
  %9 = getelementptr inbounds nuw i8, ptr %7, i64 40
  store ptr %1, ptr %9, align 8
  %10 = getelementptr inbounds nuw i8, ptr %7, i64 48
  store i32 %2, ptr %10, align 16
  %11 = getelementptr inbounds nuw i8, ptr %7, i64 52
  store i32 %3, ptr %11, align 4
  %12 = getelementptr inbounds nuw i8, ptr %7, i64 56
  store i32 %4, ptr %12, align 8
  %13 = getelementptr inbounds nuw i8, ptr %7, i64 60
  store i32 %5, ptr %13, align 4
  tail call fastcc void @stop_at(i32 noundef 2, i32 noundef %0) #15
  ret void
}

; Function Attrs: nofree norecurse nosync nounwind memory(readwrite, inaccessiblemem: none) uwtable
define internal void @multiply(ptr nocapture noundef readonly %0) #5 {
  %2 = alloca [16 x [32 x double]], align 16
  %3 = alloca [32 x [8 x double]], align 16
  %4 = load ptr, ptr %0, align 8
  %5 = getelementptr inbounds nuw i8, ptr %4, i64 48
  %6 = load i32, ptr %5, align 16
  %7 = getelementptr inbounds nuw i8, ptr %4, i64 52
  %8 = load i32, ptr %7, align 4
  %9 = sdiv i32 %6, 8
  %10 = getelementptr inbounds nuw i8, ptr %4, i64 56
  %11 = load i32, ptr %10, align 8
  %12 = getelementptr inbounds nuw i8, ptr %4, i64 60
  %13 = load i32, ptr %12, align 4
  %14 = icmp eq i32 %11, 2
  %15 = icmp ugt i32 %11, 2
  %16 = select i1 %15, i32 4, i32 2
  %17 = select i1 %14, i32 1, i32 %16
  %18 = shl nuw nsw i32 %17, 2
  %19 = sdiv i32 %8, %18
  call void @llvm.lifetime.start.p0(i64 4096, ptr nonnull %2) #17
  call void @llvm.lifetime.start.p0(i64 2048, ptr nonnull %3) #17
  %20 = mul nsw i32 %19, %9
  %21 = sext i32 %20 to i64
  %22 = icmp sgt i32 %19, 0
  %23 = select i1 %15, i32 2, i32 1
  %24 = select i1 %14, i32 0, i32 %23
  %25 = icmp sgt i32 %6, 7
  %26 = zext nneg i32 %19 to i64
  %27 = zext nneg i32 %17 to i64
  %28 = zext nneg i32 %9 to i64
  br label %38

29:                                               ; preds = %66
  %30 = shl nsw i32 %9, 1
  %31 = add nsw i32 %9, 1
  %32 = mul nsw i32 %19, %31
  %33 = icmp sgt i32 %8, 0
  %34 = sext i32 %32 to i64
  %35 = tail call i32 @llvm.smax.i32(i32 %30, i32 1)
  %36 = zext nneg i32 %35 to i64
  %37 = zext nneg i32 %8 to i64
  br label %159

38:                                               ; preds = %1, %66
  %39 = phi i64 [ 0, %1 ], [ %67, %66 ]
  %40 = getelementptr inbounds nuw ptr, ptr %0, i64 %39
  %41 = load ptr, ptr %40, align 8
  %42 = getelementptr inbounds nuw i8, ptr %41, i64 40
  %43 = load ptr, ptr %42, align 8
  %44 = getelementptr inbounds i32, ptr %43, i64 %21
  br i1 %22, label %45, label %66

45:                                               ; preds = %38
  %46 = trunc nuw nsw i64 %39 to i32
  %47 = and i64 %39, 3
  %48 = lshr i32 %46, 2
  %49 = zext nneg i32 %48 to i64
  %50 = zext nneg i32 %48 to i64
  br label %51

51:                                               ; preds = %45, %69
  %52 = phi i64 [ 0, %45 ], [ %70, %69 ]
  %53 = shl nsw i64 %52, 2
  %54 = or disjoint i64 %53, %47
  %55 = trunc nsw i64 %54 to i32
  %56 = shl nuw i32 %55, %24
  %57 = getelementptr inbounds nuw i32, ptr %44, i64 %52
  %58 = load i32, ptr %57, align 4
  %59 = and i32 %58, -8192
  %60 = bitcast i32 %59 to float
  %61 = trunc i64 %52 to i32
  %62 = mul i32 %9, %61
  %63 = zext i32 %62 to i64
  %64 = zext i32 %56 to i64
  %65 = getelementptr inbounds nuw i32, ptr %43, i64 %63
  br label %72

66:                                               ; preds = %69, %38
  %67 = add nuw nsw i64 %39, 1
  %68 = icmp eq i64 %67, 32
  br i1 %68, label %29, label %38, !llvm.loop !11

69:                                               ; preds = %115
  %70 = add nuw nsw i64 %52, 1
  %71 = icmp eq i64 %70, %26
  br i1 %71, label %66, label %51, !llvm.loop !12

72:                                               ; preds = %51, %115
  %73 = phi i64 [ 0, %51 ], [ %116, %115 ]
  %74 = add nuw nsw i64 %73, %64
  %75 = trunc i64 %73 to i32
  %76 = shl i32 %75, 4
  %77 = and i32 %76, 16
  %78 = lshr i32 %58, %77
  switch i32 %13, label %107 [
    i32 0, label %79
    i32 1, label %92
    i32 4, label %101
    i32 3, label %95
  ]

79:                                               ; preds = %72
  %80 = and i32 %78, 32767
  %81 = icmp samesign ugt i32 %80, 31743
  %82 = shl nuw nsw i32 %80, 13
  %83 = or i32 %82, 2139095040
  %84 = bitcast i32 %82 to float
  %85 = fmul float %84, 0x46F0000000000000
  %86 = bitcast float %85 to i32
  %87 = select i1 %81, i32 %83, i32 %86
  %88 = shl i32 %78, 16
  %89 = and i32 %88, -2147483648
  %90 = or i32 %87, %89
  %91 = bitcast i32 %90 to float
  br label %107

92:                                               ; preds = %72
  %93 = shl i32 %78, 16
  %94 = bitcast i32 %93 to float
  br label %107

95:                                               ; preds = %72
  %96 = trunc i64 %73 to i32
  %97 = shl i32 %96, 3
  %98 = lshr i32 %58, %97
  %99 = trunc i32 %98 to i8
  %100 = sitofp i8 %99 to float
  br label %107

101:                                              ; preds = %72
  %102 = trunc i64 %73 to i32
  %103 = shl i32 %102, 3
  %104 = lshr i32 %58, %103
  %105 = trunc i32 %104 to i8
  %106 = uitofp i8 %105 to float
  br label %107

107:                                              ; preds = %72, %79, %92, %95, %101
  %108 = phi float [ %106, %101 ], [ %100, %95 ], [ %94, %92 ], [ %91, %79 ], [ %60, %72 ]
  %109 = fpext float %108 to double
  %110 = getelementptr inbounds nuw [32 x [8 x double]], ptr %3, i64 0, i64 %74, i64 %49
  store double %109, ptr %110, align 8
  br i1 %25, label %111, label %115

111:                                              ; preds = %107
  %112 = shl nsw i64 %73, 3
  %113 = trunc nuw nsw i64 %112 to i32
  %114 = trunc nuw nsw i64 %112 to i32
  br label %118

115:                                              ; preds = %150, %107
  %116 = add nuw nsw i64 %73, 1
  %117 = icmp eq i64 %116, %27
  br i1 %117, label %69, label %72, !llvm.loop !13

118:                                              ; preds = %111, %150
  %119 = phi i64 [ 0, %111 ], [ %156, %150 ]
  %120 = getelementptr inbounds nuw i32, ptr %65, i64 %119
  %121 = load i32, ptr %120, align 4
  %122 = lshr i32 %121, %77
  switch i32 %11, label %150 [
    i32 0, label %123
    i32 1, label %136
    i32 2, label %139
    i32 3, label %142
    i32 4, label %146
  ]

123:                                              ; preds = %118
  %124 = and i32 %122, 32767
  %125 = icmp samesign ugt i32 %124, 31743
  %126 = shl nuw nsw i32 %124, 13
  %127 = or i32 %126, 2139095040
  %128 = bitcast i32 %126 to float
  %129 = fmul float %128, 0x46F0000000000000
  %130 = bitcast float %129 to i32
  %131 = select i1 %125, i32 %127, i32 %130
  %132 = shl i32 %122, 16
  %133 = and i32 %132, -2147483648
  %134 = or i32 %131, %133
  %135 = bitcast i32 %134 to float
  br label %150

136:                                              ; preds = %118
  %137 = shl i32 %122, 16
  %138 = bitcast i32 %137 to float
  br label %150

139:                                              ; preds = %118
  %140 = and i32 %121, -8192
  %141 = bitcast i32 %140 to float
  br label %150

142:                                              ; preds = %118
  %143 = lshr i32 %121, %114
  %144 = trunc i32 %143 to i8
  %145 = sitofp i8 %144 to float
  br label %150

146:                                              ; preds = %118
  %147 = lshr i32 %121, %113
  %148 = trunc i32 %147 to i8
  %149 = uitofp i8 %148 to float
  br label %150

150:                                              ; preds = %118, %123, %136, %139, %142, %146
  %151 = phi float [ %149, %146 ], [ %145, %142 ], [ %141, %139 ], [ %138, %136 ], [ %135, %123 ], [ undef, %118 ]
  %152 = fpext float %151 to double
  %153 = shl nsw i64 %119, 3
  %154 = add nuw nsw i64 %153, %50
  %155 = getelementptr inbounds nuw [16 x [32 x double]], ptr %2, i64 0, i64 %154, i64 %74
  store double %152, ptr %155, align 8
  %156 = add nuw nsw i64 %119, 1
  %157 = icmp eq i64 %156, %28
  br i1 %157, label %115, label %118, !llvm.loop !14

158:                                              ; preds = %171
  call void @llvm.lifetime.end.p0(i64 2048, ptr nonnull %3) #17
  call void @llvm.lifetime.end.p0(i64 4096, ptr nonnull %2) #17
  ret void

159:                                              ; preds = %29, %171
  %160 = phi i64 [ 0, %29 ], [ %172, %171 ]
  %161 = getelementptr inbounds nuw ptr, ptr %0, i64 %160
  %162 = load ptr, ptr %161, align 8
  %163 = getelementptr inbounds nuw i8, ptr %162, i64 40
  %164 = load ptr, ptr %163, align 8
  br i1 %25, label %165, label %171

165:                                              ; preds = %159
  %166 = trunc nuw nsw i64 %160 to i32
  %167 = lshr i32 %166, 2
  %168 = shl nuw i64 %160, 1
  %169 = and i64 %168, 6
  %170 = getelementptr i32, ptr %164, i64 %34
  br label %174

171:                                              ; preds = %215, %159
  %172 = add nuw nsw i64 %160, 1
  %173 = icmp eq i64 %172, 32
  br i1 %173, label %158, label %159, !llvm.loop !15

174:                                              ; preds = %165, %215
  %175 = phi i64 [ 0, %165 ], [ %218, %215 ]
  %176 = getelementptr i32, ptr %170, i64 %175
  %177 = load i32, ptr %176, align 4
  br i1 %33, label %178, label %186

178:                                              ; preds = %174
  %179 = and i64 %175, 1
  %180 = or disjoint i64 %179, %169
  %181 = trunc i64 %175 to i32
  %182 = shl i32 %181, 2
  %183 = and i32 %182, 2147483640
  %184 = or disjoint i32 %183, %167
  %185 = zext nneg i32 %184 to i64
  br label %188

186:                                              ; preds = %188, %174
  %187 = phi double [ 0.000000e+00, %174 ], [ %195, %188 ]
  br i1 %15, label %198, label %201

188:                                              ; preds = %178, %188
  %189 = phi i64 [ 0, %178 ], [ %196, %188 ]
  %190 = phi double [ 0.000000e+00, %178 ], [ %195, %188 ]
  %191 = getelementptr inbounds nuw [16 x [32 x double]], ptr %2, i64 0, i64 %185, i64 %189
  %192 = load double, ptr %191, align 8
  %193 = getelementptr inbounds nuw [32 x [8 x double]], ptr %3, i64 0, i64 %189, i64 %180
  %194 = load double, ptr %193, align 8
  %195 = tail call double @llvm.fmuladd.f64(double %192, double %194, double %190)
  %196 = add nuw nsw i64 %189, 1
  %197 = icmp eq i64 %196, %37
  br i1 %197, label %186, label %188, !llvm.loop !16

198:                                              ; preds = %186
  %199 = fptosi double %187 to i32
  %200 = add i32 %177, %199
  br label %215

201:                                              ; preds = %186
  %202 = bitcast i32 %177 to float
  %203 = fpext float %202 to double
  %204 = fadd double %187, %203
  %205 = fptrunc double %204 to float
  %206 = tail call float @llvm.fabs.f32(float %205)
  %207 = fpext float %206 to double
  %208 = tail call double @llvm.fabs.f64(double %204)
  %209 = fcmp olt double %208, %207
  %210 = fcmp une float %206, 0x7FF0000000000000
  %211 = and i1 %210, %209
  %212 = bitcast float %205 to i32
  %213 = sext i1 %211 to i32
  %214 = add i32 %212, %213
  br label %215

215:                                              ; preds = %201, %198
  %216 = phi i32 [ %200, %198 ], [ %214, %201 ]
  %217 = getelementptr inbounds nuw i32, ptr %164, i64 %175
  store i32 %216, ptr %217, align 4
  %218 = add nuw nsw i64 %175, 1
  %219 = icmp eq i64 %218, %36
  br i1 %219, label %171, label %174, !llvm.loop !17
}

; Function Attrs: nounwind uwtable
define void @tw_gpu_load_matrix(i32 noundef %0, ptr noundef %1, i32 noundef %2, i32 noundef %3) local_unnamed_addr #0 {
  %5 = load ptr, ptr @current, align 8
  %6 = getelementptr inbounds nuw i8, ptr %5, i64 32
  store ptr @load_matrix, ptr %6, align 16
  %7 = getelementptr inbounds nuw i8, ptr %5, i64 40
  store ptr %1, ptr %7, align 8
  %8 = getelementptr inbounds nuw i8, ptr %5, i64 48
  store i32 %2, ptr %8, align 16
  %9 = getelementptr inbounds nuw i8, ptr %5, i64 52
  store i32 %3, ptr %9, align 4
  %10 = getelementptr inbounds nuw i8, ptr %5, i64 56
  store i32 0, ptr %10, align 8
  %11 = getelementptr inbounds nuw i8, ptr %5, i64 60
  store i32 0, ptr %11, align 4
  tail call fastcc void @stop_at(i32 noundef 2, i32 noundef %0) #15
  ret void
}

; Function Attrs: nounwind uwtable
define internal void @load_matrix(ptr nocapture noundef readonly %0) #0 {
  %2 = alloca [32 x ptr], align 16
  %3 = load ptr, ptr %0, align 8
  %4 = getelementptr inbounds nuw i8, ptr %3, i64 48
  %5 = load i32, ptr %4, align 16
  %6 = getelementptr inbounds nuw i8, ptr %3, i64 52
  %7 = load i32, ptr %6, align 4
  call void @llvm.lifetime.start.p0(i64 256, ptr nonnull %2) #17
  %8 = icmp sgt i32 %5, 0
  br i1 %8, label %9, label %16

9:                                                ; preds = %1
  %10 = shl i32 %5, 3
  %11 = load ptr, ptr @launch, align 8
  %12 = getelementptr inbounds nuw i8, ptr %11, i64 64
  %13 = getelementptr inbounds nuw i8, ptr %11, i64 72
  %14 = tail call i32 @llvm.smax.i32(i32 %10, i32 1)
  %15 = zext nneg i32 %14 to i64
  br label %19

16:                                               ; preds = %40, %1
  %17 = icmp eq i32 %7, 0
  %18 = zext nneg i32 %5 to i64
  br label %43

19:                                               ; preds = %9, %40
  %20 = phi i64 [ 0, %9 ], [ %41, %40 ]
  %21 = getelementptr inbounds nuw ptr, ptr %2, i64 %20
  %22 = getelementptr inbounds nuw ptr, ptr %0, i64 %20
  %23 = load ptr, ptr %22, align 8
  %24 = getelementptr inbounds nuw i8, ptr %23, i64 40
  %25 = load ptr, ptr %24, align 8
  %26 = load i64, ptr %25, align 4
  store i64 %26, ptr %21, align 8
  %27 = and i64 %26, 15
  %28 = icmp eq i64 %27, 0
  br i1 %28, label %30, label %29

29:                                               ; preds = %19
  tail call fastcc void @fail(i32 noundef 4, i64 noundef -1) #14
  unreachable

30:                                               ; preds = %19
  %31 = load ptr, ptr %12, align 8
  %32 = ptrtoint ptr %31 to i64
  %33 = sub i64 %26, %32
  %34 = icmp ugt i64 %33, 262143
  br i1 %34, label %40, label %35

35:                                               ; preds = %30
  %36 = add nuw nsw i64 %33, 16
  %37 = load i64, ptr %13, align 8
  %38 = icmp ugt i64 %36, %37
  br i1 %38, label %39, label %40

39:                                               ; preds = %35
  tail call fastcc void @fail(i32 noundef 3, i64 noundef -1) #14
  unreachable

40:                                               ; preds = %35, %30
  %41 = add nuw nsw i64 %20, 1
  %42 = icmp eq i64 %41, %15
  br i1 %42, label %16, label %19, !llvm.loop !18

43:                                               ; preds = %16, %56
  %44 = phi i64 [ 0, %16 ], [ %57, %56 ]
  br i1 %8, label %45, label %56

45:                                               ; preds = %43
  %46 = lshr i64 %44, 2
  %47 = trunc i64 %44 to i32
  %48 = shl i32 %47, 1
  %49 = and i32 %48, 6
  %50 = zext nneg i32 %49 to i64
  %51 = and i64 %46, 1073741823
  %52 = or disjoint i32 %49, 1
  %53 = zext nneg i32 %52 to i64
  %54 = getelementptr inbounds nuw ptr, ptr %0, i64 %44
  br label %59

55:                                               ; preds = %56
  call void @llvm.lifetime.end.p0(i64 256, ptr nonnull %2) #17
  ret void

56:                                               ; preds = %75, %43
  %57 = add nuw nsw i64 %44, 1
  %58 = icmp eq i64 %57, 32
  br i1 %58, label %55, label %43, !llvm.loop !19

59:                                               ; preds = %45, %75
  %60 = phi i64 [ 0, %45 ], [ %88, %75 ]
  %61 = shl nsw i64 %60, 6
  %62 = getelementptr inbounds nuw i8, ptr %2, i64 %61
  br i1 %17, label %70, label %63

63:                                               ; preds = %59
  %64 = getelementptr inbounds nuw ptr, ptr %62, i64 %50
  %65 = load ptr, ptr %64, align 16
  %66 = getelementptr inbounds nuw i16, ptr %65, i64 %51
  %67 = getelementptr inbounds nuw ptr, ptr %62, i64 %53
  %68 = load ptr, ptr %67, align 8
  %69 = getelementptr inbounds nuw i16, ptr %68, i64 %51
  br label %75

70:                                               ; preds = %59
  %71 = getelementptr inbounds nuw ptr, ptr %62, i64 %51
  %72 = load ptr, ptr %71, align 8
  %73 = getelementptr inbounds nuw i16, ptr %72, i64 %50
  %74 = getelementptr inbounds nuw i16, ptr %72, i64 %53
  br label %75

75:                                               ; preds = %70, %63
  %76 = phi ptr [ %66, %63 ], [ %73, %70 ]
  %77 = phi ptr [ %69, %63 ], [ %74, %70 ]
  %78 = load i16, ptr %76, align 2
  %79 = zext i16 %78 to i32
  %80 = load i16, ptr %77, align 2
  %81 = zext i16 %80 to i32
  %82 = shl nuw i32 %81, 16
  %83 = or disjoint i32 %82, %79
  %84 = load ptr, ptr %54, align 8
  %85 = getelementptr inbounds nuw i8, ptr %84, i64 40
  %86 = load ptr, ptr %85, align 8
  %87 = getelementptr inbounds nuw i32, ptr %86, i64 %60
  store i32 %83, ptr %87, align 4
  %88 = add nuw nsw i64 %60, 1
  %89 = icmp eq i64 %88, %18
  br i1 %89, label %56, label %59, !llvm.loop !20
}

; Function Attrs: nounwind uwtable
define void @tw_gpu_shuffle(i32 noundef %0, ptr noundef %1) local_unnamed_addr #0 {
  %3 = load ptr, ptr @current, align 8
  %4 = getelementptr inbounds nuw i8, ptr %3, i64 32
  store ptr @shuffle, ptr %4, align 16
  %5 = getelementptr inbounds nuw i8, ptr %3, i64 40
  store ptr %1, ptr %5, align 8
  %6 = getelementptr inbounds nuw i8, ptr %3, i64 48
  store i32 0, ptr %6, align 16
  %7 = getelementptr inbounds nuw i8, ptr %3, i64 52
  store i32 0, ptr %7, align 4
  %8 = getelementptr inbounds nuw i8, ptr %3, i64 56
  store i32 0, ptr %8, align 8
  %9 = getelementptr inbounds nuw i8, ptr %3, i64 60
  store i32 0, ptr %9, align 4
  tail call fastcc void @stop_at(i32 noundef 2, i32 noundef %0) #15
  ret void
}

; Function Attrs: nounwind uwtable
define internal void @shuffle(ptr nocapture noundef readonly %0) #0 {
  br label %3

2:                                                ; preds = %12
  ret void

3:                                                ; preds = %1, %12
  %4 = phi i64 [ 0, %1 ], [ %29, %12 ]
  %5 = getelementptr inbounds nuw ptr, ptr %0, i64 %4
  %6 = load ptr, ptr %5, align 8
  %7 = getelementptr inbounds nuw i8, ptr %6, i64 40
  %8 = load ptr, ptr %7, align 8
  %9 = load i32, ptr %8, align 4
  %10 = icmp eq i32 %9, -1
  br i1 %10, label %12, label %11

11:                                               ; preds = %3
  tail call fastcc void @fail(i32 noundef 2, i64 noundef -1) #14
  unreachable

12:                                               ; preds = %3
  %13 = getelementptr inbounds nuw i8, ptr %8, i64 8
  %14 = load i32, ptr %13, align 4
  %15 = and i32 %14, 31
  %16 = trunc nuw nsw i64 %4 to i32
  %17 = xor i32 %15, %16
  %18 = getelementptr inbounds nuw i8, ptr %8, i64 12
  %19 = load i32, ptr %18, align 4
  %20 = icmp ugt i32 %17, %19
  %21 = select i1 %20, i32 %16, i32 %17
  %22 = zext nneg i32 %21 to i64
  %23 = getelementptr inbounds nuw ptr, ptr %0, i64 %22
  %24 = load ptr, ptr %23, align 8
  %25 = getelementptr inbounds nuw i8, ptr %24, i64 40
  %26 = load ptr, ptr %25, align 8
  %27 = getelementptr inbounds nuw i8, ptr %26, i64 4
  %28 = load i32, ptr %27, align 4
  store i32 %28, ptr %8, align 4
  %29 = add nuw nsw i64 %4, 1
  %30 = icmp eq i64 %29, 32
  br i1 %30, label %2, label %3, !llvm.loop !21
}

; Function Attrs: mustprogress nofree norecurse nosync nounwind willreturn memory(none) uwtable
define noundef range(i32 0, -8191) i32 @tw_gpu_round_to_tf32(float noundef %0) local_unnamed_addr #6 {
  %2 = fcmp uno float %0, 0.000000e+00
  %3 = bitcast float %0 to i32
  %4 = add i32 %3, 4096
  %5 = and i32 %4, -8192
  %6 = select i1 %2, i32 2147475456, i32 %5
  ret i32 %6
}

; Function Attrs: nounwind uwtable
define void @tw_gpu_barrier(i32 noundef %0) local_unnamed_addr #0 {
  tail call fastcc void @stop_at(i32 noundef 1, i32 noundef %0) #15
  ret void
}

; Function Attrs: noinline nounwind uwtable
define internal fastcc void @stop_at(i32 noundef range(i32 0, 3) %0, i32 noundef %1) unnamed_addr #7 {
  %3 = load ptr, ptr @current, align 8
  %4 = getelementptr inbounds nuw i8, ptr %3, i64 4
  store i32 %0, ptr %4, align 4
  %5 = getelementptr inbounds nuw i8, ptr %3, i64 8
  store i32 %1, ptr %5, align 8
  %6 = getelementptr inbounds nuw i8, ptr %3, i64 80
  %7 = call i32 @_setjmp(ptr noundef nonnull %6) #18
  %8 = icmp eq i32 %7, 0
  br i1 %8, label %9, label %10

9:                                                ; preds = %2
  call void @_longjmp(ptr noundef nonnull @scheduler, i32 noundef 1) #16
  unreachable

10:                                               ; preds = %2
  ret void
}

; Function Attrs: mustprogress nofree norecurse nosync nounwind willreturn memory(read, inaccessiblemem: none) uwtable
define i32 @tw_gpu_coordinate(i32 noundef %0) local_unnamed_addr #8 {
  %2 = icmp slt i32 %0, 3
  %3 = sext i32 %0 to i64
  %4 = getelementptr inbounds [3 x i32], ptr @block_coordinates, i64 0, i64 %3
  %5 = load ptr, ptr @current, align 8
  %6 = getelementptr inbounds nuw i8, ptr %5, i64 16
  %7 = add nsw i32 %0, -3
  %8 = zext nneg i32 %7 to i64
  %9 = getelementptr inbounds nuw [3 x i32], ptr %6, i64 0, i64 %8
  %10 = select i1 %2, ptr %4, ptr %9
  %11 = load i32, ptr %10, align 4
  ret i32 %11
}

; Function Attrs: nounwind uwtable
define void @tw_gpu_launch(ptr noundef %0) local_unnamed_addr #0 {
  %2 = alloca [32 x ptr], align 16
  store ptr %0, ptr @launch, align 8
  %3 = getelementptr inbounds nuw i8, ptr %0, i64 16
  %4 = getelementptr inbounds nuw i8, ptr %0, i64 40
  %5 = load i64, ptr %4, align 8
  %6 = getelementptr inbounds nuw i8, ptr %0, i64 48
  %7 = load i64, ptr %6, align 8
  %8 = mul nsw i64 %7, %5
  %9 = getelementptr inbounds nuw i8, ptr %0, i64 56
  %10 = load i64, ptr %9, align 8
  %11 = mul nsw i64 %8, %10
  %12 = trunc i64 %11 to i32
  %13 = icmp sgt i32 %12, 0
  br i1 %13, label %14, label %18

14:                                               ; preds = %1
  %15 = getelementptr inbounds nuw i8, ptr %0, i64 112
  %16 = getelementptr inbounds nuw i8, ptr %0, i64 120
  %17 = and i64 %11, 2147483647
  br label %36

18:                                               ; preds = %61, %1
  %19 = call i32 @_setjmp(ptr noundef nonnull @abandon) #18
  %20 = icmp eq i32 %19, 0
  br i1 %20, label %21, label %209

21:                                               ; preds = %18
  %22 = getelementptr inbounds nuw i8, ptr %0, i64 24
  %23 = getelementptr inbounds nuw i8, ptr %0, i64 32
  store i64 0, ptr @block, align 8
  %24 = load i64, ptr %3, align 8
  %25 = load i64, ptr %22, align 8
  %26 = mul nsw i64 %25, %24
  %27 = load i64, ptr %23, align 8
  %28 = mul nsw i64 %26, %27
  %29 = icmp sgt i64 %28, 0
  br i1 %29, label %30, label %209

30:                                               ; preds = %21
  %31 = add nsw i32 %12, 31
  %32 = sdiv i32 %31, 32
  %33 = icmp sgt i32 %12, 1
  %34 = call i32 @llvm.smax.i32(i32 %32, i32 1)
  %35 = and i64 %11, 4294967295
  br label %64

36:                                               ; preds = %14, %61
  %37 = phi i64 [ 0, %14 ], [ %62, %61 ]
  %38 = load ptr, ptr %15, align 8
  %39 = load i64, ptr %16, align 8
  %40 = mul nsw i64 %39, %37
  %41 = getelementptr inbounds i8, ptr %38, i64 %40
  %42 = getelementptr inbounds nuw i8, ptr %41, i64 12
  %43 = trunc nuw nsw i64 %37 to i32
  store i32 %43, ptr %42, align 4
  %44 = load ptr, ptr %15, align 8
  %45 = load i64, ptr %16, align 8
  %46 = mul nsw i64 %45, %37
  %47 = getelementptr inbounds i8, ptr %44, i64 %46
  %48 = getelementptr inbounds nuw i8, ptr %47, i64 16
  br label %49

49:                                               ; preds = %49, %36
  %50 = phi i64 [ 0, %36 ], [ %57, %49 ]
  %51 = phi i64 [ %37, %36 ], [ %59, %49 ]
  %52 = getelementptr inbounds nuw i64, ptr %4, i64 %50
  %53 = load i64, ptr %52, align 8
  %54 = srem i64 %51, %53
  %55 = trunc i64 %54 to i32
  %56 = getelementptr inbounds nuw i32, ptr %48, i64 %50
  store i32 %55, ptr %56, align 4
  %57 = add nuw nsw i64 %50, 1
  %58 = load i64, ptr %52, align 8
  %59 = sdiv i64 %51, %58
  %60 = icmp eq i64 %57, 3
  br i1 %60, label %61, label %49, !llvm.loop !22

61:                                               ; preds = %49
  %62 = add nuw nsw i64 %37, 1
  %63 = icmp eq i64 %62, %17
  br i1 %63, label %18, label %36, !llvm.loop !23

64:                                               ; preds = %30, %200
  %65 = phi i64 [ 0, %30 ], [ %202, %200 ]
  br label %66

66:                                               ; preds = %64, %66
  %67 = phi i64 [ %74, %66 ], [ 0, %64 ]
  %68 = phi i64 [ %76, %66 ], [ %65, %64 ]
  %69 = getelementptr inbounds nuw i64, ptr %3, i64 %67
  %70 = load i64, ptr %69, align 8
  %71 = srem i64 %68, %70
  %72 = trunc i64 %71 to i32
  %73 = getelementptr inbounds nuw i32, ptr @block_coordinates, i64 %67
  store i32 %72, ptr %73, align 4
  %74 = add nuw nsw i64 %67, 1
  %75 = load i64, ptr %69, align 8
  %76 = sdiv i64 %68, %75
  %77 = icmp eq i64 %74, 3
  br i1 %77, label %78, label %66, !llvm.loop !22

78:                                               ; preds = %66
  %79 = and i64 %65, 1
  %80 = icmp eq i64 %79, 0
  %81 = load ptr, ptr @launch, align 8
  %82 = getelementptr inbounds nuw i8, ptr %81, i64 64
  %83 = load ptr, ptr %82, align 8
  %84 = getelementptr inbounds nuw i8, ptr %81, i64 72
  %85 = load i64, ptr %84, align 8
  call void @llvm.memset.p0.i64(ptr align 1 %83, i8 -1, i64 %85, i1 false)
  br label %86

86:                                               ; preds = %183, %78
  %87 = phi ptr [ %184, %183 ], [ %81, %78 ]
  %88 = load i32, ptr @phase, align 4
  %89 = add i32 %88, 1
  store i32 %89, ptr @phase, align 4
  br i1 %13, label %106, label %92

90:                                               ; preds = %177
  %91 = load ptr, ptr @launch, align 8
  br i1 %33, label %98, label %92

92:                                               ; preds = %90, %86
  %93 = phi ptr [ %91, %90 ], [ %87, %86 ]
  %94 = getelementptr inbounds nuw i8, ptr %93, i64 112
  %95 = load ptr, ptr %94, align 8
  %96 = getelementptr inbounds nuw i8, ptr %95, i64 4
  %97 = load i32, ptr %96, align 4
  br label %183

98:                                               ; preds = %90
  %99 = getelementptr inbounds nuw i8, ptr %91, i64 112
  %100 = load ptr, ptr %99, align 8
  %101 = getelementptr inbounds nuw i8, ptr %91, i64 120
  %102 = load i64, ptr %101, align 8
  %103 = getelementptr inbounds nuw i8, ptr %100, i64 4
  %104 = load i32, ptr %103, align 4
  %105 = getelementptr inbounds nuw i8, ptr %100, i64 8
  br label %187

106:                                              ; preds = %86, %177
  %107 = phi i32 [ %178, %177 ], [ 0, %86 ]
  %108 = xor i32 %107, -1
  %109 = add nsw i32 %32, %108
  %110 = select i1 %80, i32 %107, i32 %109
  %111 = shl nsw i32 %110, 5
  %112 = sub nsw i32 %12, %111
  %113 = call i32 @llvm.smin.i32(i32 %112, i32 32)
  call void @llvm.lifetime.start.p0(i64 256, ptr nonnull %2) #17
  %114 = icmp sgt i32 %112, 0
  br i1 %114, label %115, label %177

115:                                              ; preds = %106
  %116 = load ptr, ptr @launch, align 8
  %117 = getelementptr inbounds nuw i8, ptr %116, i64 112
  %118 = getelementptr inbounds nuw i8, ptr %116, i64 120
  %119 = sext i32 %111 to i64
  %120 = zext nneg i32 %113 to i64
  %121 = load ptr, ptr %117, align 8
  %122 = load i64, ptr %118, align 8
  br label %125

123:                                              ; preds = %125
  %124 = icmp sgt i32 %112, 31
  br label %138

125:                                              ; preds = %125, %115
  %126 = phi i64 [ 0, %115 ], [ %131, %125 ]
  %127 = add nsw i64 %126, %119
  %128 = mul nsw i64 %127, %122
  %129 = getelementptr inbounds i8, ptr %121, i64 %128
  %130 = getelementptr inbounds nuw [32 x ptr], ptr %2, i64 0, i64 %126
  store ptr %129, ptr %130, align 8
  %131 = add nuw nsw i64 %126, 1
  %132 = icmp eq i64 %131, %120
  br i1 %132, label %123, label %125, !llvm.loop !24

133:                                              ; preds = %138
  %134 = load ptr, ptr %2, align 16
  %135 = getelementptr inbounds nuw i8, ptr %134, i64 4
  %136 = load i32, ptr %135, align 4
  %137 = getelementptr inbounds nuw i8, ptr %134, i64 8
  br label %151

138:                                              ; preds = %148, %123
  %139 = phi i32 [ 0, %123 ], [ %149, %148 ]
  %140 = xor i32 %139, -1
  %141 = add nsw i32 %113, %140
  %142 = select i1 %80, i32 %139, i32 %141
  %143 = sext i32 %142 to i64
  %144 = getelementptr inbounds [32 x ptr], ptr %2, i64 0, i64 %143
  %145 = load ptr, ptr %144, align 8
  call fastcc void @resume(ptr noundef %145) #15
  %146 = add nuw nsw i32 %139, 1
  %147 = icmp eq i32 %146, %113
  br i1 %147, label %133, label %148

148:                                              ; preds = %138, %174
  %149 = phi i32 [ %146, %138 ], [ 0, %174 ]
  br label %138, !llvm.loop !25

150:                                              ; preds = %167
  br i1 %160, label %172, label %177

151:                                              ; preds = %167, %133
  %152 = phi i64 [ 0, %133 ], [ %170, %167 ]
  %153 = phi i1 [ %124, %133 ], [ %169, %167 ]
  %154 = phi i1 [ false, %133 ], [ %160, %167 ]
  %155 = getelementptr inbounds nuw [32 x ptr], ptr %2, i64 0, i64 %152
  %156 = load ptr, ptr %155, align 8
  %157 = getelementptr inbounds nuw i8, ptr %156, i64 4
  %158 = load i32, ptr %157, align 4
  %159 = icmp eq i32 %158, 2
  %160 = or i1 %154, %159
  %161 = icmp eq i32 %158, %136
  br i1 %161, label %162, label %167

162:                                              ; preds = %151
  %163 = getelementptr inbounds nuw i8, ptr %156, i64 8
  %164 = load i32, ptr %163, align 8
  %165 = load i32, ptr %137, align 8
  %166 = icmp eq i32 %164, %165
  br label %167

167:                                              ; preds = %162, %151
  %168 = phi i1 [ false, %151 ], [ %166, %162 ]
  %169 = and i1 %153, %168
  %170 = add nuw nsw i64 %152, 1
  %171 = icmp eq i64 %170, %120
  br i1 %171, label %150, label %151, !llvm.loop !26

172:                                              ; preds = %150
  br i1 %169, label %174, label %173

173:                                              ; preds = %172
  call fastcc void @fail(i32 noundef 2, i64 noundef -1) #14
  unreachable

174:                                              ; preds = %172
  %175 = getelementptr inbounds nuw i8, ptr %134, i64 32
  %176 = load ptr, ptr %175, align 16
  call void %176(ptr noundef nonnull %2) #19
  br label %148

177:                                              ; preds = %150, %106
  call void @llvm.lifetime.end.p0(i64 256, ptr nonnull %2) #17
  %178 = add nuw nsw i32 %107, 1
  %179 = icmp eq i32 %178, %34
  br i1 %179, label %90, label %106, !llvm.loop !27

180:                                              ; preds = %194
  %181 = add nuw nsw i64 %188, 1
  %182 = icmp eq i64 %181, %35
  br i1 %182, label %183, label %187, !llvm.loop !28

183:                                              ; preds = %180, %92
  %184 = phi ptr [ %93, %92 ], [ %91, %180 ]
  %185 = phi i32 [ %97, %92 ], [ %104, %180 ]
  %186 = icmp eq i32 %185, 0
  br i1 %186, label %200, label %86, !llvm.loop !29

187:                                              ; preds = %180, %98
  %188 = phi i64 [ 1, %98 ], [ %181, %180 ]
  %189 = mul nsw i64 %188, %102
  %190 = getelementptr inbounds i8, ptr %100, i64 %189
  %191 = getelementptr inbounds nuw i8, ptr %190, i64 4
  %192 = load i32, ptr %191, align 4
  %193 = icmp eq i32 %192, %104
  br i1 %193, label %194, label %199

194:                                              ; preds = %187
  %195 = getelementptr inbounds nuw i8, ptr %190, i64 8
  %196 = load i32, ptr %195, align 8
  %197 = load i32, ptr %105, align 8
  %198 = icmp eq i32 %196, %197
  br i1 %198, label %180, label %199

199:                                              ; preds = %194, %187
  call fastcc void @fail(i32 noundef 1, i64 noundef -1) #14
  unreachable

200:                                              ; preds = %183
  %201 = load i64, ptr @block, align 8
  %202 = add nsw i64 %201, 1
  store i64 %202, ptr @block, align 8
  %203 = load i64, ptr %3, align 8
  %204 = load i64, ptr %22, align 8
  %205 = mul nsw i64 %204, %203
  %206 = load i64, ptr %23, align 8
  %207 = mul nsw i64 %205, %206
  %208 = icmp slt i64 %202, %207
  br i1 %208, label %64, label %209, !llvm.loop !30

209:                                              ; preds = %200, %21, %18
  ret void
}

; Function Attrs: returns_twice
declare i32 @_setjmp(ptr noundef) local_unnamed_addr #9

; Function Attrs: noreturn
declare void @_longjmp(ptr noundef, i32 noundef) local_unnamed_addr #10

; Function Attrs: mustprogress nocallback nofree nosync nounwind speculatable willreturn memory(none)
declare double @llvm.fmuladd.f64(double, double, double) #11

; Function Attrs: mustprogress nocallback nofree nosync nounwind speculatable willreturn memory(none)
declare double @llvm.fabs.f64(double) #11

; Function Attrs: noinline nounwind uwtable
define internal fastcc void @resume(ptr noundef %0) unnamed_addr #7 {
  store ptr %0, ptr @current, align 8
  %2 = call i32 @_setjmp(ptr noundef nonnull @scheduler) #18
  %3 = icmp eq i32 %2, 0
  br i1 %3, label %4, label %28

4:                                                ; preds = %1
  %5 = load i8, ptr %0, align 16, !range !5, !noundef !6
  %6 = trunc nuw i8 %5 to i1
  br i1 %6, label %7, label %9

7:                                                ; preds = %4
  %8 = getelementptr inbounds nuw i8, ptr %0, i64 80
  call void @_longjmp(ptr noundef nonnull %8, i32 noundef 1) #16
  unreachable

9:                                                ; preds = %4
  store i8 1, ptr %0, align 16
  %10 = getelementptr inbounds nuw i8, ptr %0, i64 33360
  %11 = call i32 @getcontext(ptr noundef nonnull %10) #19
  %12 = load ptr, ptr @launch, align 8
  %13 = getelementptr inbounds nuw i8, ptr %12, i64 136
  %14 = load i64, ptr %13, align 8
  %15 = getelementptr inbounds [1024 x i64], ptr %10, i64 0, i64 %14
  store i64 0, ptr %15, align 8
  %16 = getelementptr inbounds nuw i8, ptr %0, i64 41552
  %17 = ptrtoint ptr %16 to i64
  %18 = getelementptr inbounds nuw i8, ptr %12, i64 144
  %19 = load i64, ptr %18, align 8
  %20 = getelementptr inbounds [1024 x i64], ptr %10, i64 0, i64 %19
  store i64 %17, ptr %20, align 8
  %21 = getelementptr inbounds nuw i8, ptr %12, i64 120
  %22 = load i64, ptr %21, align 8
  %23 = add i64 %22, -41552
  %24 = getelementptr inbounds nuw i8, ptr %12, i64 152
  %25 = load i64, ptr %24, align 8
  %26 = getelementptr inbounds [1024 x i64], ptr %10, i64 0, i64 %25
  store i64 %23, ptr %26, align 8
  call void (ptr, ptr, i32, ...) @makecontext(ptr noundef nonnull %10, ptr noundef nonnull @fiber_main, i32 noundef 0) #19
  %27 = call i32 @setcontext(ptr noundef nonnull %10) #19
  br label %28

28:                                               ; preds = %1, %9
  ret void
}

declare i32 @getcontext(ptr noundef) local_unnamed_addr #12

declare void @makecontext(ptr noundef, ptr noundef, i32 noundef, ...) local_unnamed_addr #12

; Function Attrs: noreturn nounwind uwtable
define internal void @fiber_main() #2 {
  %1 = load ptr, ptr @launch, align 8
  %2 = load ptr, ptr %1, align 8
  %3 = getelementptr inbounds nuw i8, ptr %1, i64 8
  %4 = load ptr, ptr %3, align 8
  tail call void %2(ptr noundef %4) #19
  %5 = load ptr, ptr @current, align 8
  %6 = getelementptr inbounds nuw i8, ptr %5, i64 64
  %7 = load i32, ptr %6, align 16
  %8 = getelementptr inbounds nuw i8, ptr %5, i64 68
  %9 = load i32, ptr %8, align 4
  %10 = icmp eq i32 %7, %9
  br i1 %10, label %12, label %11

11:                                               ; preds = %12, %0
  tail call fastcc void @fail(i32 noundef 7, i64 noundef -1) #14
  unreachable

12:                                               ; preds = %0, %12
  tail call fastcc void @stop_at(i32 noundef 0, i32 noundef 0) #15
  %13 = load ptr, ptr @launch, align 8
  %14 = load ptr, ptr %13, align 8
  %15 = getelementptr inbounds nuw i8, ptr %13, i64 8
  %16 = load ptr, ptr %15, align 8
  tail call void %14(ptr noundef %16) #19
  %17 = load ptr, ptr @current, align 8
  %18 = getelementptr inbounds nuw i8, ptr %17, i64 64
  %19 = load i32, ptr %18, align 16
  %20 = getelementptr inbounds nuw i8, ptr %17, i64 68
  %21 = load i32, ptr %20, align 4
  %22 = icmp eq i32 %19, %21
  br i1 %22, label %12, label %11, !llvm.loop !31
}

declare i32 @setcontext(ptr noundef) local_unnamed_addr #12

; Function Attrs: nocallback nofree nosync nounwind speculatable willreturn memory(none)
declare i32 @llvm.smin.i32(i32, i32) #13

; Function Attrs: nocallback nofree nosync nounwind speculatable willreturn memory(none)
declare float @llvm.fabs.f32(float) #13

; Function Attrs: nocallback nofree nosync nounwind speculatable willreturn memory(none)
declare i32 @llvm.smax.i32(i32, i32) #13

attributes #0 = { nounwind uwtable "frame-pointer"="all" "min-legal-vector-width"="0" "no-builtins" "no-trapping-math"="true" "stack-protector-buffer-size"="8" }
attributes #1 = { mustprogress nocallback nofree nosync nounwind willreturn memory(argmem: readwrite) }
attributes #2 = { noreturn nounwind uwtable "frame-pointer"="all" "min-legal-vector-width"="0" "no-builtins" "no-trapping-math"="true" "stack-protector-buffer-size"="8" }
attributes #3 = { mustprogress nocallback nofree nounwind willreturn memory(argmem: write) }
attributes #4 = { mustprogress nofree norecurse nosync nounwind willreturn memory(readwrite, inaccessiblemem: none) uwtable "frame-pointer"="all" "min-legal-vector-width"="0" "no-builtins" "no-trapping-math"="true" "stack-protector-buffer-size"="8" }
attributes #5 = { nofree norecurse nosync nounwind memory(readwrite, inaccessiblemem: none) uwtable "frame-pointer"="all" "min-legal-vector-width"="0" "no-builtins" "no-trapping-math"="true" "stack-protector-buffer-size"="8" }
attributes #6 = { mustprogress nofree norecurse nosync nounwind willreturn memory(none) uwtable "frame-pointer"="all" "min-legal-vector-width"="0" "no-builtins" "no-trapping-math"="true" "stack-protector-buffer-size"="8" }
attributes #7 = { noinline nounwind uwtable "frame-pointer"="all" "min-legal-vector-width"="0" "no-builtins" "no-trapping-math"="true" "stack-protector-buffer-size"="8" }
attributes #8 = { mustprogress nofree norecurse nosync nounwind willreturn memory(read, inaccessiblemem: none) uwtable "frame-pointer"="all" "min-legal-vector-width"="0" "no-builtins" "no-trapping-math"="true" "stack-protector-buffer-size"="8" }
attributes #9 = { returns_twice "frame-pointer"="all" "no-builtins" "no-trapping-math"="true" "stack-protector-buffer-size"="8" }
attributes #10 = { noreturn "frame-pointer"="all" "no-builtins" "no-trapping-math"="true" "stack-protector-buffer-size"="8" }
attributes #11 = { mustprogress nocallback nofree nosync nounwind speculatable willreturn memory(none) }
attributes #12 = { "frame-pointer"="all" "no-builtins" "no-trapping-math"="true" "stack-protector-buffer-size"="8" }
attributes #13 = { nocallback nofree nosync nounwind speculatable willreturn memory(none) }
attributes #14 = { nobuiltin noreturn "no-builtins" }
attributes #15 = { nobuiltin "no-builtins" }
attributes #16 = { nobuiltin noreturn nounwind "no-builtins" }
attributes #17 = { nounwind }
attributes #18 = { nobuiltin nounwind returns_twice "no-builtins" }
attributes #19 = { nobuiltin nounwind "no-builtins" }

!llvm.module.flags = !{!0, !1, !2, !3, !4}

!0 = !{i32 7, !"Dwarf Version", i32 4}
!1 = !{i32 1, !"wchar_size", i32 4}
!2 = !{i32 8, !"PIC Level", i32 2}
!3 = !{i32 7, !"uwtable", i32 2}
!4 = !{i32 7, !"frame-pointer", i32 2}
!5 = !{i8 0, i8 2}
!6 = !{}
!7 = distinct !{!7, !8, !9}
!8 = !{!"llvm.loop.mustprogress"}
!9 = !{!"llvm.loop.unroll.disable"}
!10 = distinct !{!10, !8, !9}
!11 = distinct !{!11, !8, !9}
!12 = distinct !{!12, !8, !9}
!13 = distinct !{!13, !8, !9}
!14 = distinct !{!14, !8, !9}
!15 = distinct !{!15, !8, !9}
!16 = distinct !{!16, !8, !9}
!17 = distinct !{!17, !8, !9}
!18 = distinct !{!18, !8, !9}
!19 = distinct !{!19, !8, !9}
!20 = distinct !{!20, !8, !9}
!21 = distinct !{!21, !8, !9}
!22 = distinct !{!22, !8, !9}
!23 = distinct !{!23, !8, !9}
!24 = distinct !{!24, !8, !9}
!25 = distinct !{!25, !8, !9}
!26 = distinct !{!26, !8, !9}
!27 = distinct !{!27, !8, !9}
!28 = distinct !{!28, !8, !9}
!29 = distinct !{!29, !8, !9}
!30 = distinct !{!30, !8, !9}
!31 = distinct !{!31, !9}
